"""Tables, whose columns are features or are set aside."""
