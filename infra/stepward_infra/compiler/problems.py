"""What the compiler says when it refuses a project, or warns of it. `docs/errors.md` explains each code."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from stepward.errors import DefinitionError

#: A file, as it is shown to the user, and a line in it. Line 0 stands for the whole file.
Place = tuple[str, int]


class Code(StrEnum):
    """The values are API: never reuse or renumber one."""

    UNREADABLE = "SW001"
    NO_WORKFLOW = "SW002"
    MALFORMED_CLAIM = "SW003"
    EMPTY_CLAIM = "SW004"
    COMPUTED_TARGET = "SW010"
    DYNAMIC_CODE = "SW011"
    UNKNOWN_STAGE = "SW012"
    UNKNOWN_TOOL = "SW013"
    UNREACHABLE = "SW014"
    NO_ENDING = "SW015"
    UNLISTED_TOOL = "SW016"
    OPAQUE_RETURN = "SW017"
    STRAY_TRANSITION = "SW018"
    DROPPED_TRANSITION = "SW019"
    UNKNOWN_OPTION = "SW020"
    COMPUTED_OPTION = "SW021"
    BAD_OPTION = "SW022"
    INITIAL = "SW023"
    OPAQUE_DEFINITION = "SW024"
    DUPLICATE = "SW025"
    BAD_NAME = "SW026"
    BAD_METHOD = "SW027"
    BAD_BRANCH = "SW028"
    BAD_DIGRESSION = "SW029"
    BAD_CHAIN = "SW030"
    NOT_AWAITED = "SW031"
    DIRECT_CALL = "SW032"
    TIMER = "SW033"
    BAD_SIGNAL = "SW034"
    BAD_UNDO = "SW035"
    BROKEN_PROOF = "SW040"
    BROKEN_MACHINE = "SW041"
    MACHINE_LIMIT = "SW042"
    IMPORT_FAILED = "SW043"
    IMPORT_DIFFERS = "SW044"
    BAD_RULE = "SW045"
    BAD_MODEL = "SW046"
    BAD_TYPE = "SW047"
    UNKNOWN_BOUND_TOOL = "SW050"
    UNKNOWN_ARGUMENT = "SW051"
    UNKNOWN_PATH = "SW052"
    INCOMPARABLE = "SW053"
    TOKEN_IN_KEY = "SW054"
    SHARED_NAME = "SW055"
    LONG_NAME = "SW056"
    NOT_IN_FORCE = "SW057"
    NO_EVIDENCE = "SW058"
    BAD_LOCK = "SW059"
    WEAK_EVIDENCE = "SW060"
    EFFECT_IN_CHECK = "SW061"
    # Warnings
    CYCLE_BEHIND_GATE = "SW101"
    SLOT_AFTER_GATE = "SW102"
    DECIMAL_AS_TEXT = "SW103"
    OPEN_VERDICT = "SW104"
    BEYOND_CANCEL = "SW105"
    NEVER_CALLED = "SW110"
    DROPPED_DECISION = "SW111"
    NEGATIVE_AMOUNT = "SW112"
    UNKNOWN_TOTAL = "SW113"
    UNTYPED_RESULT = "SW114"
    VANISHED_NAME = "SW115"
    UNPAIRED_ITEMS = "SW116"
    HANDED_ON_TOOL = "SW120"
    NO_FALLBACK_MODEL = "SW121"


_UNREADABLE = (Code.UNREADABLE, Code.NO_WORKFLOW, Code.MALFORMED_CLAIM, Code.EMPTY_CLAIM)
_PROOFS = (Code.BROKEN_PROOF, Code.BROKEN_MACHINE)


@dataclass(frozen=True)
class Problem:
    code: str
    file: str
    line: int
    message: str
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.code} {self.message}{f'; {self.fix}' if self.fix else ''}"


class CompileError(DefinitionError):
    """Every problem that was found, by file and line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    @property
    def unreadable(self) -> bool:
        """Whether some input could not be understood at all, as opposed to failing a check."""
        return any(problem.code in _UNREADABLE for problem in self.problems)

    @property
    def only_proofs(self) -> bool:
        """Whether the definitions are sound, and nothing is wrong but that a claim does not hold."""
        return all(problem.code in _PROOFS for problem in self.problems)
