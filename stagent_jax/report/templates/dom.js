// Builds elements. Every string becomes a text node or an attribute's value, and never markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function html(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Makes the buttons in `parent` a choice of one, and calls `choose` with the value of the one pressed. */
function chooseOne(parent, choose) {
  parent.addEventListener("click", ({ target }) => {
    const pressed = target.closest("button");
    if (!pressed) return;
    for (const button of parent.querySelectorAll("button")) button.ariaPressed = button === pressed;
    choose(pressed.value);
  });
}

/** Calls `start` on each element as it is first shown, so that what is folded away costs nothing. */
function whenShown(selector, start) {
  const waiting = new Set(document.querySelectorAll(selector));
  const look = () => {
    for (const element of [...waiting].filter((each) => each.checkVisibility())) {
      waiting.delete(element);
      start(element);
    }
  };
  document.addEventListener("click", look);
  document.addEventListener("toggle", look, { capture: true });
  look();
}

const clamped = (value, low, high) => Math.min(high, Math.max(low, value));

const [PLAIN, COMPACT] = ["standard", "compact"].map(
  (notation) => new Intl.NumberFormat("en", { maximumSignificantDigits: 4, notation }),
);

function formatted(number) {
  const size = Math.abs(number);
  if (size > 0 && size < 0.001) return Number(number.toPrecision(3)).toExponential();
  return (size < 1e4 ? PLAIN : COMPACT).format(number);
}

/** The least of 1, 2 and 5 times a power of ten that is not below `size`. */
function roundUp(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size * (1 - 1e-9));
}
