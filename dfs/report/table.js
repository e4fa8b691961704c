"use strict";
const alphabet = new Intl.Collator(undefined, { numeric: true });
const number = (cell) => Number(cell.dataset.value ?? -Number.MAX_VALUE);

function enliven(listing) {
  const table = listing.querySelector("table");
  const filter = listing.querySelector("input");
  const headings = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];

  function sortBy(heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const compare = heading.classList.contains("number")
      ? (a, b) => number(a) - number(b)
      : (a, b) => alphabet.compare(a.textContent, b.textContent);
    const at = heading.cellIndex;
    const sorted = [...rows].sort((a, b) => sign * compare(a.cells[at], b.cells[at]));
    table.tBodies[0].replaceChildren(...sorted);
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  }

  // A row stays if any name in it has the text.
  function showMatches() {
    const wanted = filter.value.trim().toLowerCase();
    for (const row of rows) {
      const names = [...row.querySelectorAll("bdi")];
      row.hidden = !names.some((name) => name.textContent.toLowerCase().includes(wanted));
    }
    const counts = [rows.filter((row) => !row.hidden), rows].map((some) => some.length);
    const [shown, all] = counts.map((count) => count.toLocaleString("en"));
    listing.querySelector("output").value = `${shown} of ${all} ${listing.dataset.things}`;
  }

  for (const heading of headings) {
    heading.querySelector("button")?.addEventListener("click", () => sortBy(heading));
  }
  filter.addEventListener("input", showMatches);
  showMatches();
}

document.querySelectorAll(".listing").forEach(enliven);
document.querySelector("#picks th").setAttribute("aria-sort", "ascending");
