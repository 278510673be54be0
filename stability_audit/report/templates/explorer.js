// Users' text enters the page through append() alone, and so stays text.
(() => {
  const [search, sort, count, list, detail, source] = ["search", "sort", "count", "list", "detail", "data"].map(
    (part) => document.getElementById(`explorer-${part}`),
  );
  const data = JSON.parse(source.textContent);
  const COLOURS = {{ palette.PALETTE | tojson }};
  const PAGE = 50;
  const STEPS = 127;

  function unpack(text) {
    const characters = atob(text);
    const bytes = new Uint8Array(characters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
    return bytes.buffer;
  }
  const scales = new Float32Array(unpack(data.scales));
  const means = new Float32Array(unpack(data.means));
  const values = new Int8Array(unpack(data.values));

  function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  }
  const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
  const svg = (tag, attributes, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

  const breakable = (name) => name.split(/(?<=[_/])/).flatMap((part) => [part, html("wbr", {})]);
  const fixed = (figure) => (figure === null ? "\u2013" : figure.toFixed(2));
  const percent = (share) => (share === null ? "\u2013" : `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}%`);
  function significant(value) {
    const rounded = Number(value.toPrecision(Math.abs(value) < 0.1 ? 2 : 3));
    return rounded && Math.abs(rounded) < 1e-4 ? rounded.toExponential(0) : String(rounded);
  }

  const stability = data.figures[data.measure][data.shipping];
  const survival = data.figures.top_reason_survival[data.shipping];
  const tags = (subject, keys = Object.keys(data.tags)) =>
    keys.filter((key) => key in data.tags).map((key) => `${key} ${data.tags[key][subject]}`);
  // Where a person has several rows, "Subject 1275" would read as that person.
  const noun = data.group ? "row" : "subject";
  const capital = (text) => text[0].toUpperCase() + text.slice(1);
  // Subjects with next to nothing to explain go last in any order of stability: their figures are noise.
  const by = (figures, sign) => (a, b) =>
    data.quiet[a] - data.quiet[b] || sign * ((figures[a] ?? 0) - (figures[b] ?? 0));
  const collator = new Intl.Collator(undefined, { numeric: true });
  const orders = {
    least: (a, b) => a - b,
    most: by(stability, -1),
    reason: by(survival, 1),
    id: (a, b) => collator.compare(data.ids[a], data.ids[b]),
  };

  function strip(subject, explainer, place) {
    const own = subject * data.explainers.length + explainer;
    const cell = own * data.features[subject].length + place;
    const x = (share) => `${50 + 50 * share}%`;
    const colour = COLOURS[explainer % COLOURS.length];
    const strokes = Array.from(values.subarray(cell * data.refits, (cell + 1) * data.refits), (step) =>
      svg("line", { x1: x(step / STEPS), x2: x(step / STEPS), y1: 3, y2: 19, stroke: colour, "stroke-width": 1.5, opacity: 0.75 }),
    );
    const centre = svg("line", { x1: "50%", x2: "50%", y1: -4, y2: 26, stroke: "#98a2ad" });
    const mean = svg("circle", { cx: x(means[cell] / (scales[own] || 1)), cy: 11, r: 3.5, fill: "currentColor", stroke: "#fff" });
    const figure = html("small", {}, (means[cell] > 0 ? "+" : "") + significant(means[cell]));
    return html("td", {}, html("div", { class: "cell" }, svg("svg", { class: "strip", "aria-hidden": true }, centre, ...strokes, mean), figure));
  }

  function heading(subject, name, explainer) {
    const { replicability, intra_consistency, top_reason_survival } = data.figures;
    const lines = [
      `replicability ${fixed(replicability[explainer][subject])}`,
      `intra-consistency ${fixed(intra_consistency[explainer][subject])}`,
      `top reason kept ${percent(top_reason_survival[explainer][subject])}`,
    ];
    return html("th", { scope: "col" }, name, ...lines.map((line) => html("small", {}, line)));
  }

  function reasons(subject) {
    const own = data.reasons[subject];
    if (!own) return [];
    const items = own.map(([code, raises, confidence]) =>
      html("li", {}, ...breakable(data.codes[code]), html("small", {}, raises ? " raises the output, confidence " : " lowers the output, confidence "), html("b", {}, percent(confidence))),
    );
    const kept = data.decisions[subject];
    const decision = kept === null ? [] : [html("p", {}, "The decision itself survives retraining ", html("b", {}, percent(kept)), " of the time.")];
    return [items.length ? html("ol", { class: "reasons" }, ...items) : html("p", {}, "This subject gets no reason."), ...decision];
  }

  function show(subject) {
    const rows = (data.features[subject] ?? []).map((feature, place) => {
      const value = data.inputs ? html("small", {}, `\u00a0= ${data.inputs[subject][place]}`) : "";
      const strips = data.explainers.map((_, explainer) => strip(subject, explainer, place));
      return html("tr", {}, html("th", { scope: "row" }, ...breakable(data.names[feature]), value), ...strips);
    });
    const head = html("tr", {}, html("th", { scope: "col" }, "Feature"), ...data.explainers.map((name, i) => heading(subject, name, i)));
    const width = `min-width:${10 * data.explainers.length}em`;
    const notes = [
      data.quiet[subject] && "This subject's attributions are near zero, so the checks leave it out.",
      !rows.length && "Its attributions are left out of this page. The saved audit has them.",
    ];
    detail.replaceChildren(
      html("h3", {}, `${capital(noun)} ${data.ids[subject]} `, html("small", {}, tags(subject).join(", "))),
      ...reasons(subject),
      html("div", { class: "scroll" }, html("table", { class: "stacked", style: width }, html("thead", {}, head), html("tbody", {}, ...rows))),
      ...notes.filter(Boolean).map((note) => html("p", { class: "left-out" }, note)),
    );
  }

  function entry(subject) {
    const where = html("small", {}, ` ${tags(subject, [data.group, "site"]).join(", ")}`);
    const figure = sort.value === "reason" ? percent(survival[subject]) : fixed(stability[subject]);
    const button = html("button", { type: "button" }, html("span", {}, data.ids[subject], where), html("span", {}, data.quiet[subject] ? "near zero" : figure));
    button.addEventListener("click", () => {
      list.querySelector("[aria-current]")?.removeAttribute("aria-current");
      button.setAttribute("aria-current", "true");
      show(subject);
    });
    return button;
  }

  let found = [];
  const extend = () => list.append(...found.slice(list.children.length, list.children.length + PAGE).map(entry));

  // The whole name of a group, site or class finds its members, and no id that merely contains it.
  function matches(wanted, everyone) {
    const words = (key) => (key === data.group ? [key, "group", data.column ?? key] : [key]);
    const is = (key, text) => [text, ...words(key).map((word) => `${word} ${text}`)].some((own) => own.toLowerCase() === wanted);
    const named = everyone.filter((subject) => is(noun, data.ids[subject]));
    const members = Object.entries(data.tags).flatMap(([key, texts]) => everyone.filter((subject) => is(key, texts[subject])));
    const texts = (subject) => [data.ids[subject], ...Object.values(data.tags).map((each) => each[subject])];
    // 27 is no part of the number 1275.
    const alike = (subject) => texts(subject).some((text) => !/^\d+$/.test(text) && text.toLowerCase().includes(wanted));
    return { members, all: [...new Set([...members, ...named, ...(members.length ? [] : everyone.filter(alike))])] };
  }

  function refresh() {
    const wanted = search.value.trim().toLowerCase();
    const everyone = [...data.ids.keys()].sort(orders[sort.value]);
    const { members, all } = wanted ? matches(wanted, everyone) : { members: everyone, all: everyone };
    found = all;
    const shown = sort.value === "reason" ? "top reason kept" : data.measure.replace("_", "-");
    const number = `${found.length.toLocaleString("en")} ${noun}${found.length === 1 ? "" : "s"}`;
    const lacking = data.group && !members.length ? `No ${data.group} among the subjects has that name. ` : "";
    count.textContent = lacking + (found.length ? `${number}, with ${shown}` : `No ${noun} matches.`);
    list.replaceChildren();
    list.scrollTop = 0;
    extend();
    if (found.length) list.firstChild.click();
    else detail.replaceChildren();
  }

  list.addEventListener("scroll", () => list.scrollHeight - list.scrollTop < 2 * list.clientHeight && extend());
  search.addEventListener("input", refresh);
  sort.addEventListener("change", refresh);
  refresh();
})();
