// From an answer to the page. Names come from users and models, so they are only ever set as text.

import { drawPhoto } from "./photo.js";

export const $ = (id) => document.getElementById(id);

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function percent(share) {
  if (share > 0.99) return ">99%";
  return share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
}

const signed = (value) => `${value <= -0.005 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
const changes = (answer) => answer.interventions ?? [];

/** Whether the model itself finds a concept, whatever the user has set. */
export function finds(answer, name) {
  return changes(answer).find((item) => item.name === name)?.found ?? answer.present.includes(name);
}

/** The concepts that have this one's phrase, itself among them. */
export function sharing(concepts, { phrase }) {
  return phrase === null ? [] : [...concepts.values()].filter((other) => other.phrase === phrase);
}

const numbered = ({ name, phrase }) => phrase !== null && name !== phrase;
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export function showVerdict({ answer, model }) {
  const [best, ...others] = answer.predictions;
  const edited = changes(answer).length;
  $("unfamiliar").hidden = !answer.unfamiliar;
  $("verdict").classList.toggle("doubtful", answer.unfamiliar);
  $("eyebrow").textContent = edited ? "Prediction, with your changes" : "Prediction";
  $("label").textContent = best.label;
  $("probability").textContent = percent(best.probability);
  $("recap").textContent = `${best.label} ${percent(best.probability)}`;
  $("meter").style.width = `${100 * best.probability}%`;
  $("verdict").classList.toggle("edited", edited > 0);
  $("black-box").className = answer.black_box.agrees ? "agrees" : "disagrees";
  $("black-box").textContent = answer.black_box.agrees
    ? "The original classifier agrees."
    : `The original classifier says ${answer.black_box.label}.`;
  $("changed").hidden = !edited;
  if (edited) {
    const { label, probability } = answer.original;
    $("original").textContent =
      `You switched ${edited} concept${edited > 1 ? "s" : ""}. On its own, the model says ${label} (${percent(probability)}).`;
  }

  const versus = answer.contrast?.versus;
  const near = others.slice(0, 2);
  $("chips").replaceChildren(
    ...near.map(({ label, probability }) => {
      const chip = element("button", { className: "chip", value: label, ariaPressed: label === versus });
      chip.append(label, element("small", { textContent: percent(probability) }));
      return chip;
    }),
  );
  const rest = model.classes.filter((label) => label !== best.label && !near.some((item) => item.label === label));
  $("versus").hidden = !rest.length;
  $("versus").replaceChildren(
    new Option("another class", ""),
    ...rest.map((label) => new Option(label, label, false, label === versus)),
  );
  $("versus").classList.toggle("chosen", rest.includes(versus));
  $("provenance").textContent =
    `${answer.image} · model ${answer.model}, version ${answer.model_version}. ` +
    "Concept names are model-labelled unless someone has renamed them: check each against the image and its evidence. " +
    `Labels came from ${model.annotators.join(", ")}.`;
}

let shown = { title: "", answerOf: null, order: [] };

export function showReasons(state) {
  const { answer, concepts } = state;
  const sum = answer.contrast ?? answer.predictions[0];
  const title = answer.contrast ? `Why ${sum.label} rather than ${sum.versus}` : `Why ${sum.label}`;
  $("reasons-title").textContent = title;
  $("against").textContent = answer.contrast ? `for ${sum.versus}` : "against";
  $("towards").textContent = answer.contrast ? `for ${sum.label}` : "for";

  // A row keeps its place while the question stays the same, so that a switch does not move from under the hand.
  const values = new Map(sum.contributions.map((item) => [item.name, item.contribution]));
  const names = [...values.keys(), ...changes(answer).map((item) => item.name)];
  const kept = shown.title === title && shown.answerOf === state.image && changes(answer).length ? shown.order : [];
  shown = { title, answerOf: state.image, order: [...new Set([...kept.filter((n) => names.includes(n)), ...names])] };

  const most = Math.max(1e-9, ...values.values());
  const least = Math.max(0, ...[...values.values()].map((value) => -value));
  const left = Math.max(least, (answer.contrast ? 0.7 : 0.35) * most);
  const span = left + Math.max(most, 0.5 * left);
  $("reasons").style.setProperty("--axis", `${(100 * left) / span}%`);
  $("contributions").replaceChildren(
    ...shown.order.map((name) => {
      const item = row(state, concepts.get(name), true);
      const value = values.get(name);
      item.classList.toggle("negative", value < 0);
      item.querySelector("i").style.width = `${(100 * Math.abs(value ?? 0)) / span}%`;
      item.querySelector(".value").textContent = value ? signed(value) : answer.scores[name] ? "small" : "0.00";
      return item;
    }),
  );
  const rows = shown.order.map((name) => concepts.get(name));
  $("key-numbered").hidden = !rows.some(numbered);
  $("numbered-example").textContent = rows.find(numbered)?.name ?? "";
  $("key-unnamed").hidden = !rows.some(({ phrase }) => phrase === null);
  $("no-reasons").hidden = values.size > 0;
  const listed = sum.contributions.reduce((total, item) => total + item.contribution, 0);
  $("sum").replaceChildren(
    ...[
      ["these", listed],
      ["other concepts", sum.remainder],
      ["baseline", sum.bias],
      [answer.contrast ? "lead" : "total", sum.margin ?? sum.logit],
    ].map(([name, value]) => {
      const term = element("span", { textContent: `${name} ` });
      term.append(element("b", { textContent: signed(value) }));
      return term;
    }),
  );
  showOthers(state);
}

export function showOthers(state) {
  const present = new Set(state.answer.present);
  const others = [...state.concepts.values()].filter(({ name }) => !shown.order.includes(name));
  const found = others.filter(({ name }) => present.has(name)).length;
  const wanted = $("search").value.trim().toLowerCase();
  $("others").hidden = !others.length;
  $("others-count").textContent = `${found} present, ${others.length - found} not`;
  $("other-concepts").replaceChildren(
    ...others
      .filter(({ name }) => name.toLowerCase().includes(wanted))
      .sort((a, b) => present.has(b.name) - present.has(a.name) || a.name.localeCompare(b.name, "en", { numeric: true }))
      .map((concept) => row(state, concept)),
  );
}

function row({ answer, chosen }, concept, listed = false) {
  const item = $("row").content.firstElementChild.cloneNode(true);
  const present = answer.present.includes(concept.name);
  const edited = changes(answer).some(({ name }) => name === concept.name);
  const faint = !present && !edited && answer.scores[concept.name] > 0;
  item.dataset.concept = concept.name;
  item.classList.toggle("unnamed", concept.phrase === null);
  item.classList.toggle("absent", !present);
  item.classList.toggle("chosen", concept.name === chosen);
  // A faint concept that counts towards the prediction is half on, so that it too can be switched off.
  item.classList.toggle("faint", faint && listed);
  Object.assign(item.querySelector("input"), {
    checked: present || (faint && listed),
    indeterminate: faint && listed,
    ariaLabel: `${concept.name} is present`,
  });
  item.querySelector(".text").textContent = concept.name;
  const tags = [
    edited && ["edited", `you set it ${present ? "present" : "absent"}`],
    !edited && !present && ["", faint ? "faint" : "absent"],
    concept.phrase === null && concept.place && ["", `looks at the ${concept.place}`],
    concept.weak && ["weak", "weak name"],
  ];
  for (const [kind, textContent] of tags.filter(Boolean)) {
    item.querySelector(".tags").append(element("span", { className: `tag ${kind}`, textContent }));
  }
  return item;
}

export function showConcept({ answer, model, concepts, chosen, image }) {
  const concept = concepts.get(chosen);
  const heatMap = answer.heat_maps.find(({ name, values }) => name === chosen && values.some(Boolean));
  const { left, top, right, bottom } = answer.crop;
  const lit = $("spotlight").checked ? heatMap : undefined;
  drawPhoto($("canvas"), image, answer.crop, lit);
  $("showing").textContent =
    (right - left) * (bottom - top) < 1 ? "Hatched: not seen by the model." : "The model sees the whole image.";
  for (const item of document.querySelectorAll("[data-concept]")) {
    item.classList.toggle("chosen", item.dataset.concept === chosen);
  }
  $("concept").hidden = !concept;
  if (!concept) return;
  $("concept-name").textContent = concept.name;
  const sign = finds(answer, chosen)
    ? "The model finds this in the image."
    : heatMap || (answer.scores[chosen] > 0 && !changes(answer).some(({ name }) => name === chosen))
      ? "The model sees signs of this, but too few to call it present."
      : "The model does not find this in the image.";
  const place = heatMap ? `The outline shows where, on a ${heatMap.columns}×${heatMap.rows}\u00a0grid.` : "";
  $("concept-where").textContent = `${sign} ${place}`;
  const meaning = meaningOf(concept, sharing(concepts, concept).length);
  $("concept-meaning").textContent = meaning;
  $("concept-meaning").hidden = !meaning;
  $("no-examples").hidden = model.examples || !meaning;
  $("concept-evidence").hidden = concept.phrase === null;
  [$("concept-figure").textContent, $("concept-judge").textContent] = evidenceOf(concept);
  $("concept-judge").title = concept.judge;
  $("doubts").textContent = concept.doubts.map(sentence).join(" ");
  $("concept-prevalence").textContent = percent(concept.prevalence);
  $("concept-weak").hidden = !concept.weak;
}

/** What a name leaves unsaid. Empty for a phrase that is one concept's alone. */
function meaningOf(concept, namesakes) {
  const { phrase, place, doubts } = concept;
  if (phrase === null) {
    const why = doubts.length ? `A phrase was withheld, because ${doubts.join("; ")}.` : "No phrase was found for it.";
    return `This concept has no name. ${why}${place ? ` It looks at the ${place}.` : ""}`;
  }
  if (namesakes === 1) return numbered(concept) ? `It finds one sort of “${phrase}”. The number is only a label.` : "";
  const number = numbered(concept) ? " The number only tells them apart." : "";
  return `One of ${namesakes} concepts with the phrase “${phrase}”.${number}`;
}

/** A figure, and what it measures. A concept that finds one sort of a thing has no AUC: it may miss the others. */
function evidenceOf(concept) {
  const { evidence, support } = concept;
  const { auc, present, absent } = evidence ?? concept;
  const judge = concept.independent ? "an independent judge" : "its own labeller";
  const tested = (count) => `${count.toLocaleString("en")} test image${count === 1 ? "" : "s"}`;
  if (support !== null && (concept.place || auc === null)) {
    const [share, images] = evidence?.found ? [evidence.precision, tested(evidence.found)] : [support, "training images"];
    return [percent(share), `of the ${images} where it is found show the phrase, says ${judge}`];
  }
  const images = evidence ? tested(present + absent) : "test images";
  return [auc?.toFixed(2) ?? "untested", `agreement with ${judge} on ${images} (AUC; 0.5 is chance)`];
}

export function showExamples(jpegs, concept) {
  const caption = `Its clearest training images${concept?.place ? ", outlined where it is found" : ""}`;
  // Where the name does not say what the concept is, the pictures have to.
  $("examples").classList.toggle("telling", Boolean(concept) && concept.name !== concept.phrase);
  $("examples").replaceChildren(
    ...(jpegs.length ? [element("p", { className: "quiet", textContent: caption })] : []),
    ...jpegs.slice(0, 6).map((jpeg) => element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" })),
  );
}
