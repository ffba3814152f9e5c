const [plane, cursor, decoded, code, grid] =
  ["plane", "cursor", "decoded", "code", "grid"].map((id) => document.getElementById(id));
const { cells, ranges, rows } = JSON.parse(grid.textContent);
const percent = (share) => `${100 * share}%`;
let column, row;

function show(across, down) {
  [column, row] = [across, down].map((place) => Math.min(Math.max(Math.floor(place), 0), cells - 1));
  const size = percent(1 / cells);
  Object.assign(cursor.style, { left: percent(column / cells), top: percent(row / cells), width: size, height: size });
  if (rows) {
    rows[row * cells + column].forEach((value, n) => { decoded.rows[n].cells[1].textContent = value; });
  } else {
    decoded.style.backgroundSize = `${percent(cells)} ${percent(cells)}`;
    decoded.style.backgroundPosition = `${percent(column / (cells - 1))} ${percent(row / (cells - 1))}`;
  }
  const shares = [(column + 0.5) / cells, 1 - (row + 0.5) / cells];
  const point = ranges.map(([low, high], axis) => (low + shares[axis] * (high - low)).toPrecision(3));
  code.textContent = `code (${point.join(", ")})`;
}

function follow(event) {
  const box = plane.getBoundingClientRect();
  show((cells * (event.clientX - box.left)) / box.width, (cells * (event.clientY - box.top)) / box.height);
}

plane.addEventListener("pointermove", follow);
plane.addEventListener("pointerdown", follow);
plane.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (step) {
    event.preventDefault();
    show(column + step[0], row + step[1]);
  }
});
show(cells / 2, cells / 2);
