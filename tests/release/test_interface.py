"""All that release 1 offered is still offered. Additions are free."""

from tests.release.freeze import offered_flags, offered_names, read


def accepts_the_same_calls(then, now):
    if then is None:
        return True
    if now is None:
        return False
    count = len(then["positional"])
    others = {*now["positional"][count:], *now["keyword"]}
    added = others - set(then["keyword"])
    # A required argument may gain a default, but no default may change.
    pairs = zip(then["positional"], now["positional"], strict=False)
    return (
        len(now["positional"]) >= count
        and all(old in (new, new.partition("=")[0]) for old, new in pairs)
        and others >= set(then["keyword"])
        and all("=" in argument or argument.startswith("*") for argument in added)
    )


def accepts_the_same_values(then, now):
    counts = (1, "?", "+", "*") if then["values"] == 1 else (then["values"],)
    return (
        now["values"] in counts
        and now["required"] <= then["required"]
        and (not now["choices"] or set() < set(then["choices"]) <= set(now["choices"]))
    )


def broken(released, offered, still_works):
    return {
        name: {"released": then, "now": offered.get(name, "gone")}
        for name, then in released.items()
        if name not in offered or not still_works(then, offered[name])
    }


def test_every_name_takes_its_arguments_with_their_defaults():
    assert broken(read("names"), offered_names(), accepts_the_same_calls) == {}


def test_every_command_takes_its_flags_and_needs_no_new_one():
    released, offered = read("flags"), offered_flags()
    assert broken(released, offered, accepts_the_same_values) == {}
    commands = {name.split()[0] for name in released}
    added = [name for name in offered.keys() - released.keys() if name.split()[0] in commands]
    assert [name for name in added if offered[name]["required"]] == []
