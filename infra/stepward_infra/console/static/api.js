// Requests to the console's server, which passes those under /api on to the Stepward API.

export class Problem extends Error {
  /** `more` is the rest of the API's problem document, such as the `outcome` of a request that came too late. */
  constructor(code, detail, status = 0, more = {}) {
    super(detail);
    Object.assign(this, more, { code, status });
  }
}

export const session = { key: "", principal: "" };

/** A number that a double would round keeps its digits: an approver must see the amount that will be paid. */
export function parse(text) {
  return JSON.parse(text, (_name, value, context) => {
    if (typeof value !== "number") return value;
    if (context?.source) return String(value) === context.source ? value : JSON.rawJSON(context.source);
    if (Number.isInteger(value) && !Number.isSafeInteger(value)) return `about ${value} (this browser rounds it)`;
    return value;
  });
}

async function request(path, { query = {}, body, key, method = body ? "POST" : "GET", exact = true } = {}) {
  const headers = { "X-Stepward-Key": session.key, "X-Stepward-Principal": encodeURIComponent(session.principal) };
  if (key) headers["Idempotency-Key"] = key;
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "" && value != null));
  let response, text;
  try {
    const options = { method, headers, body: body && JSON.stringify(body) };
    response = await fetch(`/console${path}?${search}`, options);
    text = await response.text();
  } catch {
    const doubt = body ? " This may or may not have gone through: send it again to find out." : "";
    throw new Problem("stopped", `the console's server does not answer: is \`stepward\` still running?${doubt}`);
  }
  const answer = exact ? parse(text) : JSON.parse(text);
  if (!response.ok) throw new Problem(answer.code, answer.detail, response.status, answer);
  return answer;
}

export const get = (path, query) => request(`/api${path}`, { query });
export const post = (path, body, key) => request(`/api${path}`, { body, key });
export const patch = (path, body) => request(`/api${path}`, { body, method: "PATCH" });
export const settings = () => request("/settings");
export const story = (runId, query) => request(`/story/${runId}`, { query, exact: false });

/** At least `limit` items, if there are that many: a page of the API's may be short and still have a next. */
export async function list(name, query, limit) {
  const [items, unreadable] = [[], []];
  let next = query.cursor ?? "";
  do {
    const page = await get(`/${name}`, { ...query, cursor: next, limit: Math.min(limit - items.length, 100) });
    items.push(...page[name]);
    unreadable.push(...(page.unreadable ?? []));
    next = page.next;
  } while (next && items.length < limit);
  return { items, next, unreadable };
}
