// Calls to the server that sent this page. The key lives in memory only.

let key = "";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useKey(value) {
  key = value.trim();
}

async function call(path, options = {}) {
  let response;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  } catch {
    throw new Refusal(0, "The server cannot be reached. Check that it is running, and try again.");
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? `The server answered with status ${response.status}.`);
}

const json = async (path, options) => (await call(path, options)).json();
const of = (model) => `models/${encodeURIComponent(model)}`;

function upload(file) {
  const body = new FormData();
  body.append("image", file);
  return { method: "POST", body };
}

export const models = async () => (await json("models")).models;
export const describe = (model) => json(of(model));
export const concepts = async (model) => (await json(`${of(model)}/concepts`)).concepts;
export const preview = async (file) => createImageBitmap(await (await call("preview", upload(file))).blob());

export async function examples(model, concept) {
  return (await json(`${of(model)}/concepts/${encodeURIComponent(concept)}/examples`)).jpegs;
}

export function explain(model, file, interventions, versus) {
  const query = new URLSearchParams({ top_k: 4, scores: true, heat_maps: true });
  for (const [concept, present] of interventions) query.append("set", `${concept}=${present ? "present" : "absent"}`);
  if (versus !== null) query.set("versus", versus);
  return json(`${of(model)}/explain?${query}`, upload(file));
}
