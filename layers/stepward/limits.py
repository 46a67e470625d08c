"""The bounds on what a run takes in. `docs/errors.md` lists them."""

MESSAGE_BYTES = 256 * 1024
STATE_BYTES = 256 * 1024
REQUEST_BYTES = 1024 * 1024
ARGUMENT_BYTES = 256 * 1024
RESULT_BYTES = 8 * 1024 * 1024
#: A model's whole reply: its text, its reasoning and its calls.
REPLY_BYTES = 8 * 1024 * 1024
#: An answer of the API, as its Lambda sends it. Lambda allows 6 MB.
ANSWER_BYTES = 4_000_000
#: All that a model or a stage's code proposes in one step.
PROPOSAL_BYTES = 32 * 1024 * 1024
#: How much of a tool's result the model is shown.
EXCERPT_CHARS = 32_000
#: Different values of `Vaulted` fields: in one result or one state, and those that a run looks for in later messages.
VAULTED_VALUES = 10_000
VAULTED_REMEMBERED = 32
SLOT_CHARS = 10_000
NESTING = 64
CALLS_IN_BATCH = 64
#: Times that a `read` or `idempotent` tool is tried.
TOOL_ATTEMPTS = 3
#: Seconds that a claim outlasts its Lambda's timeout.
CLAIM_MARGIN = 10
#: Step Functions fails a Standard execution at 25,000 history events. The margin is for retries not yet counted.
HISTORY_EVENTS = 22_000
#: How long an Express execution lasts, and the longest `timeout` of a tool that runs in one.
EXPRESS_SECONDS = 300
EXPRESS_TOOL_SECONDS = 180
#: What a Task fails with when Lambda has no concurrency left.
THROTTLED = "Lambda.TooManyRequestsException"
#: How many calls a rule is shown, of each tool that it `reads`.
PAST_CALLS = 10
QUESTION_CHARS = 4000
#: A PDF, and an image: what Bedrock takes.
FILE_BYTES = 4_500_000
IMAGE_BYTES = 3_750_000
FILES_IN_MESSAGE = 5
FILES_IN_RUN = 20
FILE_NAME_CHARS = 255
SIGNAL_BYTES = 32 * 1024
#: Signals that have come, and that no stage has yet asked for.
SIGNALS_KEPT = 20
#: A business key.
KEY_CHARS = 256
TENANT_CHARS = 128
#: All the claims that a run keeps of its starter's token, as JSON.
CLAIMS_BYTES = 8 * 1024
#: Of a `ForEach`. Its lanes all append to one journal, so more of them would mostly wait for each other.
ITEMS = 1000
CONCURRENCY = 16
#: Length of the arrays in a run's JSON.
WINDOW = 100

#: Timeouts of the kit's own Lambdas, in seconds.
LAMBDA_TIMEOUTS = {"api": 29, "model": 300, "stage": 60, "policy": 60, "wait": 30, "hooks": 60, "sweeper": 300}
