// What the user has asked for, and the calls that answer it.

import * as api from "./api.js";
import { $, finds, sharing, showConcept, showExamples, showOthers, showReasons, showVerdict } from "./view.js";

// `asked` is the newest question. `state` changes only with an answer, so the page never mixes two of them.
let asked = { file: null, interventions: new Map(), versus: null };
let state = null;
let turn = 0;

function complain(error) {
  const locked = error.status === 401;
  $("error").hidden = locked && $("unlock").hidden;
  $("error").textContent = locked ? "That key was not accepted." : error.message;
  $("unlock").hidden = !locked;
}

async function start() {
  try {
    const models = await api.models();
    $("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
    $("model-choice").hidden = $("welcome").hidden = !models.length;
    $("unlock").hidden = $("error").hidden = true;
    if (!models.length) complain(new Error("This server has no model yet. Reload the page when a run has finished."));
  } catch (error) {
    complain(error);
  }
}

async function ask(changes) {
  const question = (asked = { ...asked, ...changes });
  const { file, interventions, versus } = question;
  if (!file) return;
  const mine = ++turn;
  const name = $("model").value;
  const sameImage = state?.question.file === file;
  document.body.ariaBusy = true;
  try {
    const [answer, image] = await Promise.all([
      api.explain(name, file, interventions, versus),
      sameImage ? state.image : api.preview(file),
    ]);
    const sameModel = state?.model.name === name && state.model.version === answer.model_version;
    const [model, cards] = sameModel
      ? [state.model, state.concepts.values()]
      : await Promise.all([api.describe(name), api.concepts(name)]);
    if (mine !== turn) return;
    if (versus === answer.predictions[0].label) return await ask({ versus: null });
    const concepts = new Map([...cards].map((card) => [card.name, card]));
    const chosen = sameImage && sameModel ? state.chosen : answer.predictions[0].contributions[0]?.name;
    state = { question, answer, image, model, concepts, chosen, examples: sameModel ? state.examples : new Map() };
    $("error").hidden = true;
  } catch (error) {
    if (mine !== turn) return;
    // The last answer must not stand beside an error about another image or model.
    if (!sameImage || state.model.name !== name) state = null;
    asked = state?.question ?? { file: null, interventions: new Map(), versus: null };
    complain(error);
  }
  document.body.ariaBusy = false;
  render();
}

function render() {
  $("result").hidden = $("another").hidden = !state;
  $("welcome").hidden = Boolean(state);
  $("provenance").textContent = "";
  if (!state) return;
  const focused = document.activeElement.closest("[data-concept]")?.dataset.concept;
  showVerdict(state);
  showReasons(state);
  choose(state.chosen);
  const rows = [...document.querySelectorAll("[data-concept]")];
  rows.find((row) => row.dataset.concept === focused)?.querySelector("input").focus({ preventScroll: true });
}

async function choose(name) {
  state.chosen = name;
  showConcept(state);
  const { model, examples } = state;
  showExamples([]);
  if (!model.examples || name === undefined) return;
  if (!examples.has(name)) examples.set(name, api.examples(model.name, name).catch(() => []));
  const jpegs = await examples.get(name);
  if (state?.chosen === name && state.examples === examples) showExamples(jpegs, state.concepts.get(name));
}

function open(file) {
  if (file && $("model").value) ask({ file, interventions: new Map(), versus: null });
}

function point(event) {
  const name = event.target.closest("[data-concept]")?.dataset.concept;
  if (name !== undefined && name !== state.chosen) choose(name);
}

function intervene({ target }) {
  const row = target.closest("[data-concept]");
  const name = row.dataset.concept;
  // A switch is one concept's, but the server takes a bare phrase for every concept that has it.
  const concept = state.concepts.get(name);
  const key = sharing(state.concepts, concept).length > 1 ? concept.concept_id : name;
  const interventions = new Map(asked.interventions);
  if (target.checked === finds(state.answer, name) && !row.matches(".faint")) interventions.delete(key);
  else interventions.set(key, target.checked);
  ask({ interventions });
}

for (const list of [$("contributions"), $("other-concepts")]) {
  for (const kind of ["pointermove", "focusin", "click"]) list.addEventListener(kind, point);
  list.addEventListener("change", intervene);
}
$("chips").onclick = ({ target }) => {
  const label = target.closest("button")?.value;
  if (label !== undefined) ask({ versus: label === asked.versus ? null : label });
};
$("versus").onchange = () => ask({ versus: $("versus").value || null });
$("reset").onclick = () => ask({ interventions: new Map() });
$("model").onchange = () => open(asked.file);
$("search").oninput = () => showOthers(state);
$("spotlight").onchange = () => showConcept(state);
$("welcome").onclick = $("another").onclick = () => $("file").click();
$("file").onchange = () => {
  open($("file").files[0]);
  $("file").value = "";
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  api.useKey($("key").value);
  start();
};
document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  open(event.dataTransfer.files[0]);
};

start();
