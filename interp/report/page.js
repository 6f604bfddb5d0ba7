// The inverse of figure_json.py.
function unpack(_key, value) {
  if (!value || value.triangle === undefined) return value;
  const bytes = atob(value.triangle);
  const rows = Array.from({ length: value.size }, () => new Float32Array(value.size));
  for (let i = 0, at = 0; i < value.size; i++) {
    for (let j = 0; j <= i; j++, at += 2) {
      const level = bytes.charCodeAt(at) + 256 * bytes.charCodeAt(at + 1);
      rows[i][j] = rows[j][i] = level === 65535 ? NaN : value.low + level * value.step;
    }
  }
  return rows;
}

// The toolbar would otherwise offer to upload the chart.
const config = { responsive: true, displaylogo: false, showSendToCloud: false };
const drawn = Array.from(document.querySelectorAll(".figure"), (div) =>
  Plotly.newPlot(div, { ...JSON.parse(div.nextElementSibling.textContent, unpack), config }),
);
Promise.all(drawn).then(() => (document.body.dataset.drawn = "true"));

// In a notebook, the frame grows to hold the page.
if (window.frameElement) {
  new ResizeObserver(() => {
    window.frameElement.style.height = `${document.documentElement.offsetHeight + 4}px`;
  }).observe(document.body);
}

// A prompt that is shaded by attention, in the layer that its slider picks.
const slider = document.getElementById("shade");
function shade() {
  const weight = (span) => Number(span.dataset.weights.split(" ")[slider.value]);
  const tokens = Array.from(document.querySelectorAll(".token"));
  const most = Math.max(1e-12, ...tokens.map(weight));
  for (const span of tokens) span.style.background = `rgba(230, 159, 0, ${weight(span) / most})`;
  for (const span of document.querySelectorAll("[data-weights]")) span.title = weight(span);
  slider.nextElementSibling.value = slider.dataset.layers.split(" ")[slider.value];
}
if (slider) {
  slider.addEventListener("input", shade);
  shade();
}
