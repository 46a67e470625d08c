// Reading a run's ledger, a stretch at a time. The server verifies each against the head of the one before.

import { story } from "./api.js";

/** All that has been read so far. `catchUp(run, add)` reads on to the run's head, and gives `add` each stretch's entries. */
export function storyOf(runId) {
  const told = { after: -1, head: "", problem: null, moves: [], totals: {}, effects: new Map(), requests: {}, catchUp };
  const [calls, items] = [new Map(), new Map()];

  /** With what only earlier entries say: a call's arguments, and the item that a lane is on. */
  function completed(entry) {
    for (const call of entry.calls) if (call.name) calls.set(call.call_id, call);
    if (entry.kind === "stage") items.clear();
    if (entry.kind === "item") items.set(entry.branch, entry.index);
    if (entry.request && !entry.inherited) told.requests[entry.request] = entry;
    const named = entry.calls.flatMap(({ call_id }) => calls.get(call_id) ?? []);
    return { run_id: runId, ...entry, calls: named, item: items.get(entry.branch) };
  }

  async function catchUp({ seq, ledger_head }, add) {
    while (told.after < seq && !told.problem) {
      const part = await story(runId, { after: told.after, head: told.head, through: seq });
      const past = part.origin && (await pastOf(part.origin));
      const stuck = part.after === told.after ? `record ${part.after + 1} is missing` : null;
      Object.assign(told, { after: part.after, head: part.head, problem: part.problem ?? stuck });
      told.moves.push(...part.moves);
      for (const effect of part.effects) told.effects.set(effect.call_id, effect);
      for (const [name, value] of Object.entries(part.totals)) told.totals[name] = (told.totals[name] ?? 0) + value;
      add((past ? [...past, ...part.entries.filter((entry) => !entry.inherited)] : part.entries).map(completed));
    }
    if (told.after === seq && told.head !== ledger_head) told.problem ??= "it does not end at the run's head";
  }

  return told;
}

/** What a fork inherited, with the records and times that only its parent's ledger has. Null if that cannot be read. */
async function pastOf({ run_id, seq, hash }) {
  const [parent, stretches] = [storyOf(run_id), []];
  try {
    await parent.catchUp({ seq, ledger_head: hash }, (entries) => stretches.push(entries));
  } catch (error) {
    if ([403, 404, 409].includes(error.status)) return null;
    throw error;
  }
  return parent.problem ? null : stretches.flat().map((entry) => ({ ...entry, inherited: true }));
}
