// The files of this folder are joined into one module. They share their declarations,
// and start.js, which comes last, sets them going. Names from a run only ever become textContent.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function grouped(count) {
  return count.toLocaleString("en-US");
}

function plural(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function percent(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}

function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}
