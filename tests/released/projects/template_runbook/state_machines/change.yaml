# For completion in an editor: `stepward schema > runbook.schema.json`
# yaml-language-server: $schema=../runbook.schema.json
name: change
initial: intent

proofs:
  - "intent:work -> [done]"
  - "verify:done -> [done]"

nodes:
  intent:
    prompt: |
      Read the task. Write in INTENT.md what will change, what will not, and how a test will show it.
      If the task is unclear or should not be done, decline it.
    on_max_turns: declined

  work:
    prompt: |
      Make the change that INTENT.md describes, with a test. Commit it, and INTENT.md too.
    dynamic_before_transfer:
      require_reason: true
      allow_types: [command, predicate]

  verify:
    prompt: |
      Ask to finish. If a check blocks you twice, the run goes to repair.
    min_evidence: reported
    on_max_turns: repair
    on_approval_denied: repair

  repair:
    prompt: |
      Find out why the last move was blocked, and fix that cause. Do not weaken a test. Commit the fix.
    max_visits: 3
    on_max_turns: abandoned

  done: Tell whoever gave you the task what changed, and how it was checked.

  declined:
    prompt: Say why the task was declined.
    ending: rejected

  abandoned:
    prompt: Say what still fails, and what you tried.
    ending: failed

edges:
  - from: intent
    to: work
    max_attempts: 3
    condition:
      - type: predicate
        path: INTENT.md
        non_empty: true
      - INTENT.md asks for nothing beyond the task.
  - {from: intent, to: declined}

  - {from: work, to: verify}

  - from: verify
    to: done
    max_attempts: 2
    condition:
      - type: command
        run: |
          copy=$(mktemp -d)
          trap 'rm -rf "$copy"' EXIT
          git clone --quiet "$(git rev-parse --show-toplevel)" "$copy"
          cd "$copy/$(git rev-parse --show-prefix)"
          echo "Testing the last commit, without any uncommitted work."
          python -m pytest -q
        timeout: 600
        reason: In a fresh clone, no untracked or ignored file can make the tests pass.
      - type: command
        run: |
          git status --short --untracked-files=all
          test -z "$(git status --short --untracked-files=all)"
        reason: What is signed off must be what is committed.
      - type: manual
        prompt: Does the change do what the task asked, and no more?

  - {from: repair, to: verify}
  - {from: repair, to: abandoned}
