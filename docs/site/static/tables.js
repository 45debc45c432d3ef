// Gives each cell of a table of prose its column's heading, so that a narrow screen can stack the cells.
document.addEventListener("DOMContentLoaded", () => {
  const longestLabel = 24;
  for (const table of document.querySelectorAll("table.docutils")) {
    const headings = [...table.querySelectorAll("thead th")].map((cell) => cell.textContent.trim());
    const cells = [...table.querySelectorAll("tbody td")];
    if (cells.some((cell) => cell.textContent.trim() === "✓")) {
      table.classList.add("ticks");
    } else if (cells.some((cell) => cell.textContent.length > longestLabel)) {
      table.classList.add("prose");
      for (const cell of cells) {
        cell.dataset.heading = headings[cell.cellIndex] ?? "";
        cell.classList.toggle("blank", !cell.textContent.trim());
      }
    }
  }
});
