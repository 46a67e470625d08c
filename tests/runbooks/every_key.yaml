# Every key of the format, at least once.
name: Release 2.0
initial: prepare
express: true
proofs: ["prepare:build -> [publish]"]
nodes:
  prepare:
    name: prepare
    pre_request: Gather what the release needs.
    in_hook: {type: message, text: Read the changelog first.}
    before_transfer:
      - The version number is agreed
      - {type: checklist, items: [The branch is cut, The notes are drafted], confirmation: none}
      - {type: predicate, path: VERSION, exists: true, non_empty: true, cwd: release}
      - {type: predicate, path: plan.json, json_path: steps.0.owner, equals: null}
      - {type: predicate, path: plan.json, json_path: channel, one_of: [beta, stable], on_failure: continue}
    dynamic_before_transfer:
      path: current_entry
      required: true
      min_items: 0
      require_reason: true
      require_basis: true
      allow_types: [command, predicate]
      stale_policy: ignore
    out_hook: {type: command, run: make notes, timeout: 2.5, cwd: release, blocking: false, reason: For the record}
    state_hooks:
      - {name: keep_going, event: stop, host: any, template: loop, scope: current_entry, prompt: Do not stop halfway.}
    multi_agent: {required: true, max_parallel: 2}
    timeout: 3600
    on_timeout: dropped
  build:
    prompt: Build {state.version}.
    tools: [look]
    worker: model
    model: model
    requires: [version]
    max_visits: 2
    max_turns: 4
    max_history: 10
    budget: {tokens: 1000, tool_calls: 5}
    min_evidence: judged
    before_transfer:
      - {type: tool, name: look, args: {key: "{state.version}"}}
      - {type: llm_review, prompt: Are the notes complete?, accept_contains: COMPLETE}
      - {type: llm_review, prompt: Is it safe?, run: ./review, accept_regex: "^OK", timeout: 60, cwd: tools}
    on_max_turns: dropped
    on_budget: dropped
    on_error: dropped
    on_policy_rejected: continue
    on_approval_denied: dropped
    on_violation: dropped
    on_guard_failed: dropped
  publish: Announce it.
  dropped: {ending: rejected}
edges:
  - {from: prepare, to: build, condition: Everything is gathered., hook: [{type: message, text: Building now.}]}
  - from: build
    to: publish
    max_attempts: 3
    condition: {type: manual, prompt: Ship it?, approvers: 2, group: release, timeout: 600}
