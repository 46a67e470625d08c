"""Times the personal-data detectors on 100 KB and 1 MB of hostile text. A ratio near 10 means linear time.

Run: .venv/bin/python benchmarks/detectors.py
"""

import random
import time

from stepward.vault.detectors import DEFAULTS, Scanner

SIZES = (100_000, 1_000_000)


def inputs(size: int) -> dict[str, str]:
    digits = "".join(random.Random(0).choices("0123456789", k=size))

    def groups(width: int, gap: str = " ") -> str:
        return gap.join(digits[at : at + width] for at in range(0, size, width))[:size]

    def repeated(text: str) -> str:
        return (text * (size // len(text) + 1))[:size]

    return {
        "prose, no digits": repeated("The parcel left the depot and should arrive soon. "),
        "prose with small numbers": repeated("Order A-1001 of 3 April 2026 came to 49.99, paid in full. "),
        "one run of digits": digits,
        "single digits, spaced": groups(1),
        "groups of 4": groups(4),
        "groups of 4, no-break spaces": groups(4, "\u00a0"),
        "phone numbers": "".join(f"04{digits[n : n + 2]} {digits[n + 2 : n + 8]}, " for n in range(0, size, 13))[:size],
        "groups of 10": groups(10, ","),
        "groups of 16": groups(16, ","),
        "a card at every group": repeated("4242 "),
        "IBAN beginnings": repeated("GB82 "),
        "groups of 4, commas": groups(4, ", "),
        "groups of 4, URL escapes": groups(4, "%20"),
        "cards run together": repeated("4242"),
        "colour codes": repeated("\x1b[1m42"),
        "at signs": repeated("a.b1@"),
    }


def milliseconds(scanner: Scanner, text: str) -> float:
    """The least processor time of three scans."""
    times = []
    for _ in range(3):
        start = time.process_time()
        scanner.text(text, lambda category, _value: f"<VAULT:{category}_0000000000000000>")
        times.append(time.process_time() - start)
    return min(times) * 1000


def main() -> None:
    small, large = map(inputs, SIZES)
    default, everything = (
        Scanner(DEFAULTS),
        Scanner(["card", "iban", "nhs", "nino", "ssn", "postcode", "email", "phone"]),
    )
    print("| Text | 100 KB, ms | 1 MB, ms | Ratio | 1 MB, all eight, ms |\n|---|--:|--:|--:|--:|")
    for name, text in large.items():
        short, long = milliseconds(default, small[name]), milliseconds(default, text)
        print(f"| {name} | {short:.1f} | {long:.1f} | {long / short:.1f} | {milliseconds(everything, text):.1f} |")


if __name__ == "__main__":
    main()
