// One rollout over time: the canary's weight above, and both failure rates against the limit below.
// Status keeps counts by step, so each step is one level line.

import { html, svg } from "./dom.js";

const LEFT = 58;
const RIGHT = 12;
const WEIGHT = { top: 28, height: 84 };
const RATE = { top: 160, height: 132 };
const HEIGHT = RATE.top + RATE.height + 28;
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

/** A round number that is at least `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= value);
}

const percent = (value) => `${Number(value.toPrecision(4))} %`;

function axis(panel, title, most, right) {
  const y = (value) => panel.top + panel.height * (1 - value / most);
  const ticks = [0, most / 2, most].map((value) => [
    svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, percent(value)),
  ]);
  return { y, nodes: [svg("text", { class: "title", x: 0, y: panel.top - 16 }, title), ticks] };
}

function clock(start, end, x, right) {
  const least = (end - start) / Math.max(1, (right - LEFT) / 110);
  const day = 86400e3;
  const every = SECONDS.map((seconds) => seconds * 1000).find((ms) => ms >= least) ?? Math.ceil(least / day) * day;
  const format = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (every < 60e3) format.second = "2-digit";
  if (end - start > day) Object.assign(format, { month: "short", day: "numeric" });
  const labels = [];
  for (let time = Math.ceil(start / every) * every; time <= end; time += every) {
    if (x(time) > right - 20) break;
    const label = new Date(time).toLocaleString(undefined, format);
    labels.push(svg("text", { x: x(time), y: HEIGHT - 8, "text-anchor": "middle" }, label));
  }
  return labels;
}

/** `limit` is `{ percent, label }`. */
export function chart(rollout, limit, width) {
  const steps = rollout.steps
    .filter((step) => step.startedAt)
    .map((step) => ({ ...step, from: Date.parse(step.startedAt), to: Date.parse(step.finishedAt ?? rollout.until) }));
  if (steps.length === 0) return html("p", { class: "quiet" }, "No step has been measured.");

  const right = width - RIGHT;
  const start = steps[0].from;
  const end = Math.max(start + 1000, ...steps.map((step) => step.to));
  const x = (time) => LEFT + ((right - LEFT) * (Math.max(time, start) - start)) / (end - start);
  // A step's split stays in force until the next one's is confirmed.
  steps.forEach((step, index) => Object.assign(step, { left: x(step.from), right: x(steps[index + 1]?.from ?? end) }));

  const rates = steps.flatMap((step) => [step.canary.percent ?? 0, step.stable.percent ?? 0]);
  const highest = Math.max(limit.percent * 1.5, ...rates.map((rate) => rate * 1.1)) || 1;
  const weight = axis(WEIGHT, "Canary's weight", 100, right);
  const rate = axis(RATE, "Failed requests, by step", Math.min(100, ceiling(highest)), right);

  const stairs = steps.map((step) => `V${weight.y(step.weight)}H${step.right}`).join("");
  const base = `M${LEFT} ${weight.y(0)}`;
  const rolledBack = !rollout.running && rollout.phase !== "Succeeded";
  const series = (side) =>
    steps
      .filter((step) => step[side].percent != null)
      .map((step) => {
        const y = rate.y(step[side].percent);
        const kind = `${side} rate${side === "canary" && step.canary.over ? " over" : ""}`;
        return svg("line", { class: kind, x1: step.left + 2, x2: Math.max(step.left + 2, step.right - 2), y1: y, y2: y });
      });
  const labels = steps
    .filter((step) => step.right - step.left > 44)
    .map((step) => {
      const middle = { x: (step.left + step.right) / 2, "text-anchor": "middle" };
      return [
        svg("text", { ...middle, class: "value", y: weight.y(step.weight) - 5 }, percent(step.weight)),
        step.canary.over && svg("text", { ...middle, class: "value over", y: rate.y(step.canary.percent) - 8 }, step.canary.text),
      ];
    });
  const describe = (side) => (side.text ? `${side.text} failed (${side.counts})` : side.counts);
  const tips = steps.map((step) =>
    svg(
      "rect",
      { class: "tip", x: step.left, y: WEIGHT.top, width: Math.max(0, step.right - step.left), height: RATE.top + RATE.height - WEIGHT.top },
      svg("title", {}, `Step ${step.number} at ${percent(step.weight)}\ncanary: ${describe(step.canary)}\nstable: ${describe(step.stable)}`),
    ),
  );
  const key = (kind, label) =>
    html("span", {}, svg("svg", { width: 22, height: 10 }, svg("line", { class: kind, x1: 2, x2: 20, y1: 5, y2: 5 })), label);

  return html(
    "figure",
    {},
    svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Weight and failure rates over time. The table of steps has the same numbers." },
      weight.nodes,
      rate.nodes,
      svg("path", { class: "area", d: `${base}${stairs}V${weight.y(0)}Z` }),
      svg("path", { class: "stairs", d: base + stairs + (rolledBack ? `V${weight.y(0)}` : "") }),
      svg("line", { class: "limit", x1: LEFT, x2: right, y1: rate.y(limit.percent), y2: rate.y(limit.percent) }),
      series("stable"),
      series("canary"),
      labels,
      clock(start, end, x, right),
      tips,
    ),
    html(
      "figcaption",
      {},
      key("canary rate", "canary"),
      steps.some((step) => step.canary.over) && key("canary rate over", "canary, over the limit"),
      key("stable rate", "stable"),
      key("limit", `${limit.label} ${limit.percent} %`),
    ),
  );
}
