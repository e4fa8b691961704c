"use strict";
const table = document.getElementById("picks");
const filter = document.getElementById("filter");
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const alphabet = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const compare = heading.classList.contains("number")
    ? (a, b) => a.dataset.value - b.dataset.value
    : (a, b) => alphabet.compare(a.textContent, b.textContent);
  const at = heading.cellIndex;
  const sorted = [...rows].sort((a, b) => sign * compare(a.cells[at], b.cells[at]));
  table.tBodies[0].replaceChildren(...sorted);
  for (const other of headings) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

// A row stays if its pick, or a column that the pick stands for, has the text in its name.
function showMatches() {
  const wanted = filter.value.trim().toLowerCase();
  for (const row of rows) {
    const names = [...row.querySelectorAll("bdi")];
    row.hidden = !names.some((name) => name.textContent.toLowerCase().includes(wanted));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").value = `${shown} of ${rows.length} picks`;
}

for (const heading of headings) {
  heading.querySelector("button")?.addEventListener("click", () => sortBy(heading));
}
headings[0].setAttribute("aria-sort", "ascending");
filter.addEventListener("input", showMatches);
showMatches();
