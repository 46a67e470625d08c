import hashlib
import json
import random
import re
import string
import subprocess
import sys
import uuid
from datetime import date

import phonenumbers
import pytest
from stdnum import iban, luhn, numdb
from stdnum.gb import nhs
from stdnum.us import ssn

from stepward import DefinitionError, Detector
from stepward.vault import checks
from stepward.vault.detectors import DEFAULTS, TOKEN, Scanner, to_specs

CARD = "4111111111111111"
IBAN_IN_HEX = "de89370400440532013000"
ALL = [*DEFAULTS, "nhs", "postcode", "email", "phone"]


def shown(category, value):
    return f"[{category} {value}]"


def token(category, value):
    return f"<VAULT:{category}_{hashlib.sha256(value.encode()).hexdigest()[:16].upper()}>"


def scanner(detectors=None, known=None):
    return Scanner(json.loads(json.dumps(to_specs(detectors))), known)


def scan(text, detectors=None, known=None):
    return scanner(detectors, known).text(text, shown)


def grouped(value, gap=" ", size=4):
    return gap.join(value[at : at + size] for at in range(0, len(value), size))


def in_script(zero):
    return "".join(chr(ord(zero) + int(digit)) for digit in CARD)


SPELLINGS = [
    CARD,
    *(
        grouped(CARD, gap)
        for gap in (" ", "-", ".", "  ", " - ", "\n", "\u00a0", "\u202f", "\u2013", "\u200b", r"\xa0")
    ),
    *(grouped(CARD, size=size) for size in (1, 2, 8)),
    "4111 1111-1111\u00a01111",
    in_script("\u0660"),
    grouped(in_script("\uff10"), "\u3000"),
    in_script("\U0001d7ce"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    "place", ["{}", "My card is {}.", "card:{},thanks", "card{}exp", "卡号{}谢谢", "{} 12/26", "{} 1/27 123", "{}12/26"]
)
def test_a_card_is_one_token_however_it_is_written(spelling, place):
    assert scan(place.format(spelling), ALL) == place.format(f"[CARD {CARD}]")


@pytest.mark.parametrize("spelling", [CARD, grouped(CARD), grouped(CARD, "-")])
@pytest.mark.parametrize(
    "place", ["{}1226", "{} 1226", "{} 12-26", "{} 123", "order 77 {}", "1. {} next", "cc{}", "{}.0"]
)
def test_a_card_beside_other_digits(spelling, place):
    assert scan(place.format(spelling)) == place.format(f"[CARD {CARD}]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3782 822463 10005", "[CARD 378282246310005]"),
        ("4222222222222", "[CARD 4222222222222]"),
        (f"{grouped(CARD)} 5555 5555 5555 4444", f"[CARD {CARD}] [CARD 5555555555554444]"),
        ("943 476 5919, 9434765919, NHS-943-476-5919", "[NHS 9434765919], [NHS 9434765919], NHS-[NHS 9434765919]"),
        ("AB123456C or ab 12 34 56 c", "[NINO AB123456C] or [NINO AB123456C]"),
        ("to gb82 west 1234 5698 7654 32 now", "to [IBAN GB82WEST12345698765432] now"),
        ("DE89370400440532013000.", "[IBAN DE89370400440532013000]."),
        ("123-45-6789, 123 45 6789", "[SSN 123456789], [SSN 123456789]"),
        ("My SSN is 123456789", "My SSN is [SSN 123456789]"),
        ("at sw1a1aa, or M1 1AE", "at [POSTCODE SW1A 1AA], or [POSTCODE M1 1AE]"),
        ("'Zoë.O'Neil+x@Mail.Example.com'.", "'[EMAIL zoë.o'neil+x@mail.example.com]'."),
        ("+44 (0)20 7946 0018 or 07700 900123.", "[PHONE +442079460018] or [PHONE 07700900123]."),
        ("(202) 555-0143", "[PHONE 2025550143]"),
        (f"{CARD}@example.com", f"[EMAIL {CARD}@example.com]"),
    ],
)
def test_each_kind(text, expected):
    assert scan(text, ALL) == expected


@pytest.mark.parametrize(
    "text",
    [
        "order 4111111111111112",
        "order 9434765918 or 123456789",
        "ORD-9434765919",
        "£9434765919, 9434765919.25, $1,234,567.89, +1234567.89",
        f"0.{CARD}",
        "2026-04-03 2026-04-04 03/04/2026 03-04-2026 10 2026-04-03T09:30:00.123456Z 20260403093000",
        "41111111-1111-1111-8000-411111111116",
        f"ab{CARD}cdef0123456789",
        f"r0a{CARD}b1c2d3e4 0f{IBAN_IN_HEX}a1b2c3d4",
        "[4111, 1111, 1111, 1111]",
        "GB83WEST12345698765432",
        "000-12-3456 666-12-3456 123-00-4567",
        "ZZ123456C, and on 123456 a refund",
        "192.168.100.200 v1.2.3 me@localhost",
        f"<VAULT:CARD_{CARD}>",
        "",
    ],
)
def test_what_is_left_alone(text):
    assert scanner(ALL).text(text, pytest.fail) == text


IBAN = "GB82WEST12345698765432"


@pytest.mark.parametrize(
    ("category", "value"),
    [("CARD", CARD), ("CARD", "378282246310005"), ("IBAN", IBAN), ("IBAN", "DE89370400440532013000")],
)
@pytest.mark.parametrize("place", ["%B{}^DOE/J^2512", "pan%3D{}%26", "acc{}", "{}ab", "{}BIC", "50%{}", "IBAN{}"])
def test_a_value_may_touch_letters(category, value, place):
    assert scan(place.format(value)) == place.format(f"[{category} {value}]")


@pytest.mark.parametrize(
    ("category", "written"),
    [("CARD", CARD), ("IBAN", IBAN), ("NINO", "AB123456C"), ("SSN", "123-45-6789"), ("NHS", "9434765919")],
)
@pytest.mark.parametrize(
    "place",
    [
        "\x1b[1m{}\x1b[0m",
        "is\x1b[38;5;196m{}\x1b[mok",
        r"\u001b[1m{}\u001b[0m",
        "a%3D{}%0A",
        "a%253D{}",
        r"a\n{}",
        r"\u003d{}",
    ],
)
def test_escapes_around_and_inside_a_value(category, written, place):
    found = f"[{category} {written.replace('-', '')}]"
    assert scan(place.format(written), ALL) == place.format(found)
    assert scan(f"{written[:4]}\x1b[1;31m{written[4:8]}\x1b[0m{written[8:]}", ALL) == found


@pytest.mark.parametrize(
    "gap", ["/", ", ", ",", "_", "+", " | ", "%20", "%C2%A0", "&nbsp;", "&#160;", "\x1b[0m \x1b[31m"]
)
def test_other_gaps_in_a_card(gap):
    assert scan(f"use {grouped(CARD, gap)} now") == f"use [CARD {CARD}] now"
    assert scan(gap.join(["3782", "822463", "10005"])) == "[CARD 378282246310005]"
    assert scan(grouped("4111111111111112", gap)) == grouped("4111111111111112", gap)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{CARD}D2512101", f"[CARD {CARD}]D2512101"),
        (f"{CARD}123", f"[CARD {CARD}]123"),
        (f"{grouped(CARD)}123", f"[CARD {CARD}]123"),
        (f"{CARD}1229737", f"[CARD {CARD}]1229737"),
        ("3782822463100051234", "[CARD 378282246310005]1234"),
        (f"{CARD}5555555555554444", f"[CARD {CARD}][CARD 5555555555554444]"),
        (f"378282246310005{CARD}", f"[CARD 378282246310005][CARD {CARD}]"),
        (f"{grouped(CARD)}5555 5555 5555 4444", f"[CARD {CARD}][CARD 5555555555554444]"),
        ("NINOAB123456C, refAB123456Cok", "NINO[NINO AB123456C], ref[NINO AB123456C]ok"),
        (grouped(IBAN, "+"), f"[IBAN {IBAN}]"),
        (f"1200, {grouped(CARD, ', ')}, 1300", f"1200, {grouped(CARD, ', ')}, 1300"),
    ],
)
def test_what_is_joined_to_a_value(text, expected):
    assert scan(text) == expected


def test_a_security_code_is_no_part_of_a_card():
    for code in range(1000):
        assert scan(f"{grouped(CARD)} {code:03}") == f"[CARD {CARD}] {code:03}"
    unionpay = "6200000000000005" + "00"
    unionpay += luhn.calc_check_digit(unionpay)
    assert scan(grouped(unionpay)) == f"[CARD {unionpay}]"


@pytest.mark.parametrize(
    "form",
    ["%d %B %Y", "%d/%m/%Y", "%m/%d/%y", "%b %d, %Y", "%Y%m%d", "%d%b%Y", "%d.%m.%Y", "4th of July 1981", "4/7/81"],
)
def test_a_known_date_in_another_form(form):
    text = f"born {date(1981, 7, 4):{form}}, not 14/07/1981"
    assert scan(text, [], {"1981-07-04": "<day>"}) == "born <day>, not 14/07/1981"


@pytest.mark.parametrize(
    ("value", "written"),
    [("1234", "1,234.00"), ("1234", "1.234,00"), ("1234.5", "1,234.50"), ("1234.50", "1234.5"), ("1234.0", "1 234")],
)
def test_a_known_amount_in_another_form(value, written):
    assert scan(f"£{written}, not 91,234.75", [], {value: "<sum>"}) == "£<sum>, not 91,234.75"


def test_machine_made_values_are_left_alone():
    rng, every = random.Random(1), scanner(ALL)
    for _ in range(2000):
        seconds = rng.randrange(1_500_000_000, 2_000_000_000)
        values = [seconds * scale + rng.randrange(scale) for scale in (1, 10**3, 10**6, 10**9)]
        values += [str(uuid.UUID(int=rng.getrandbits(128))), rng.randbytes(rng.choice([12, 16, 32])).hex()]
        values += [str(rng.random() * 10 ** rng.randrange(6)), f"{rng.randrange(10**12) / 100:,.2f}"]
        assert every.data(values, shown) == values


def test_no_uuid_or_run_id_is_taken_for_data():
    rng = random.Random(6)
    ids = (
        f"{uuid.UUID(int=rng.getrandbits(128), version=4)}; r{rng.randbytes(13).hex()}; id%3D" for _ in range(20_000)
    )
    scanner().text("".join(ids), lambda category, value: pytest.fail(f"{category} {value}"))


def test_data_is_scanned_nested_in_keys_and_in_numbers():
    data = {"a": [{CARD: int(CARD)}], "b": float(CARD), "ssn": 123456789, "c": [None, True, 1.5, 123456789]}
    before, card = json.dumps(data), f"[CARD {CARD}]"
    assert scanner().data(data, shown) == {**data, "a": [{card: card}], "b": card, "ssn": "[SSN 123456789]"}
    assert json.dumps(data) == before
    assert scanner().data({CARD: 1, grouped(CARD): 2}, shown) == {card: 1, f"{card} (2)": 2}


def test_detectors_are_chosen_by_name():
    text = f"{CARD} me@example.com"
    assert scan(text) == f"[CARD {CARD}] me@example.com"
    assert scan(text, ["EMAIL"]) == f"{CARD} [EMAIL me@example.com]"
    assert scan(text, []) == text


@pytest.mark.parametrize(
    ("place", "written"),
    [
        *(("it is {}.", gap.join(["943", "476", "5919"])) for gap in (" ", "-", "\u00a0", "%20")),
        *((place, "9434765919") for place in ("My NHS number is {}", "nhs{}", "National Health Service no. {}")),
    ],
)
def test_by_default_an_nhs_number_needs_its_spacing_or_its_label(place, written):
    text = place.format(written)
    assert scan(text) == scan(text, ["nhs"]) == scan(text, ALL) == place.format("[NHS 9434765919]")


def test_by_default_ten_digit_ids_are_left_alone():
    rng = random.Random(7)
    ids = [digits(rng, 10) for _ in range(500)]
    data = {"items": {each: {"item_id": each, "number": int(each), "note": f"item {each}"} for each in ids}}
    assert scanner().data(data, shown) == data != scanner(["nhs"]).data(data, shown)
    assert scan("Cancel order 7000000015") == "Cancel order 7000000015" != scan("Cancel order 7000000015", ["nhs"])
    assert scanner().data({"nhs_number": 9434765919}, shown) == {"nhs_number": "[NHS 9434765919]"}


def test_a_stored_manifest_that_lists_nhs_still_finds_bare_digits():
    assert Scanner(["card", "nhs", "nino", "iban", "ssn"]).text("9434765919", shown) == "[NHS 9434765919]"


def test_own_detectors_and_who_wins():
    short, low, high = Detector("SHORT", r"POL-\d\d", 9), Detector("LOW", r"POL-\d{4}"), Detector("high", r"POL-\d+", 1)
    assert scan("POL-1234", [short, low, high]) == "[HIGH POL-1234]"
    assert scan("POL-1234", [short, low]) == "[LOW POL-1234]"
    assert scan("pin: 12", [Detector("PIN", re.compile(r"PIN: (?P<value>\d+)", re.I))]) == "pin: [PIN 12]"
    assert scan("18-2 18-3", [Detector("MEMBER", r"\d\d-\d", check="luhn")]) == "[MEMBER 182] 18-3"
    assert scan(CARD, ["card", Detector("MINE", r"\d{16}")]) == f"[MINE {CARD}]"
    assert scan(f"{token('A', '')} B", [Detector("WORD", r"\S+")]) == f"{token('A', '')} [WORD B]"


@pytest.mark.parametrize(
    ("detectors", "expected"),
    [
        (["cards"], "no detector 'cards'"),
        ("card", "must be a list"),
        ([Detector("my id", "a")], "category"),
        ([Detector("A", "(")], "regular expression"),
        ([Detector("A", b"a")], "regular expression"),
        ([Detector("A", "a*")], "empty"),
        ([Detector("A", "a", "1")], "priority"),
        ([Detector("A", "a", check=len)], "luhn"),
    ],
)
def test_a_bad_detector_is_named(detectors, expected):
    with pytest.raises(DefinitionError, match=expected):
        to_specs(detectors)


def test_known_values_are_replaced_in_any_spelling():
    known = {"482913": "<code>", "Zoë's cat": "<word>", "12.5": "<pay>", "7": "<one>", "": "<nothing>"}
    text = """482913, 482 913, 48-29-13, x482913, ZOË'S CAT, "Zo\\u00eb's cat", 7; not 14829130 or 77"""
    expected = '<code>, <code>, <code>, x<code>, <word>, "<word>", <one>; not 14829130 or 77'
    assert scan(text, [], known) == expected
    assert scanner([], known).data({"482913": [482913, 482913.0, 12.5, 8]}, shown) == {
        "<code>": ["<code>", "<code>", "<pay>", 8]
    }
    assert scan(grouped(CARD), None, {CARD: "<mine>"}) == "<mine>"


def test_scanning_twice_changes_nothing_more():
    rng, every = random.Random(2), scanner(ALL)
    pieces = [*SPELLINGS, "943 476 5919", "AB123456C", "123-45-6789", "me@example.com", "word", "<VAULT:", "12/26"]
    for _ in range(500):
        chosen = rng.choices(pieces, k=5)
        once = every.text(", ".join(chosen), token)
        assert every.text(once, pytest.fail) == once
        assert once.count(token("CARD", CARD)) == sum(each in SPELLINGS for each in chosen)
        assert "1111" not in TOKEN.sub("", once)


def test_no_card_takes_in_the_month_that_follows_it():
    rng = random.Random(5)
    for _ in range(3000):
        prefix, length = rng.choice([("4", 16), ("51", 16), ("6011", 16), ("35", 16), ("37", 15)])
        card = prefix + digits(rng, length - len(prefix) - 1)
        card += luhn.calc_check_digit(card)
        expiry = f"{rng.choice(['', ' '])}{rng.randint(1, 12):02}/{rng.randint(26, 40)}"
        assert scan(rng.choice([card, grouped(card)]) + expiry) == f"[CARD {card}]{expiry}"


def digits(rng, count):
    return "".join(rng.choices(string.digits, k=count))


def test_cards_nhs_and_social_security_numbers_agree_with_stdnum():
    rng = random.Random(3)
    for _ in range(3000):
        number = digits(rng, rng.randint(1, 25))
        assert checks.luhn(number) == luhn.is_valid(number)
        prefix, length = rng.choice(
            [("4", 13), ("4", 16), ("4", 19), ("51", 16), ("2221", 16), ("37", 15), ("6011", 16)]
        )
        card = prefix + digits(rng, length - len(prefix))
        assert (scan(card, ["card"]) == f"[CARD {card}]") == luhn.is_valid(card)
        number = digits(rng, 10)
        written = f"{number[:3]} {number[3:6]} {number[6:]}"
        assert checks.nhs(number) == nhs.is_valid(number) == (scan(written, ["nhs"]) != written)
        written = f"{digits(rng, 3)}-{digits(rng, 2)}-{digits(rng, 4)}"
        assert (scan(written, ["ssn"]) != written) == ssn.is_valid(written)


def test_ibans_of_every_country_agree_with_stdnum():
    rng = random.Random(4)
    alphabets = {"n": string.digits, "a": string.ascii_uppercase, "c": string.digits * 9 + string.ascii_uppercase}
    for _, country, _, facts, _ in numdb.get("iban").prefixes * 10:
        parts = re.findall(r"(\d+)!(.)", facts["bban"])
        account = "".join("".join(rng.choices(alphabets[kind], k=int(count))) for count, kind in parts)
        for check in (iban.calc_check_digits(f"{country}00{account}"), digits(rng, 2)):
            value = f"{country}{check}{account}"
            found = scan(f"{grouped(value)} and", ["iban"]) == f"[IBAN {value}] and"
            assert found == iban.is_valid(value, check_country=False)


@pytest.mark.parametrize("written", ["415-555-0132", "(415) 555-0132", "+14155550132", "07700900123", "020 7946 0018"])
@pytest.mark.parametrize(
    "place", ["Tel.{}", "Tel{}ok", "x-{}x12", "tel:{};a", "({})", "電話{}です", "{0} {0}", "12 {} 3 times", "{0},{0}"]
)
def test_a_phone_number_is_found_whatever_touches_it(written, place):
    assert scan(place.format(written), ["phone"]) == place.format(f"[PHONE {re.sub('[^+0-9]', '', written)}]")


def test_the_librarys_example_of_each_country_is_found():
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        number = phonenumbers.example_number(region)
        whole = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
        written = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.INTERNATIONAL)
        assert scan(f"on {written}.", ["phone"]) == f"on [PHONE {whole}]."


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("at 01 23 45 67 89", "0123456789"),
        ("at (03) 5371 4059", "0353714059"),
        ("at 0033 1 23 45 67 89", "0033123456789"),
        ("call me on 914 54 925", "91454925"),
        ("Phone:\n4155550132", "4155550132"),
        ("445 6271 (mobile)", "4456271"),
        ("order 4155550132, 914 54 925, 02134-1234", None),
        ("call about order 4155550132", None),
        ("call me on 2026-04-03, phone 1234567.89, fax 192.168.100.200", None),
    ],
)
def test_other_national_numbers_need_a_leading_zero_or_a_label(text, found):
    assert re.findall(r"\[PHONE (\d+)", scan(text, ["phone"])) == ([found] if found else [])


def test_the_phone_library_is_loaded_only_by_its_detector():
    code = "import sys; from stepward.vault.detectors import *; Scanner({}).redacted('+44 20 7946 0018');"
    code += "print('phonenumbers' in sys.modules)"
    for specs, loaded in (("DEFAULTS", b"False\n"), (["phone"], b"True\n")):
        assert subprocess.check_output([sys.executable, "-c", code.format(specs)]) == loaded


@pytest.mark.parametrize(
    ("prefix", "lengths"),
    [("1800", [15]), ("2131", [15]), ("3528", range(16, 20)), ("36", range(14, 20)), ("6759", range(13, 20))],
)
def test_a_card_of_each_length_that_its_network_issues(prefix, lengths):
    for length in lengths:
        card = (body := prefix.ljust(length - 1, "7")) + luhn.calc_check_digit(body)
        assert scan(card) == scan(grouped(card)) == f"[CARD {card}]"


def test_the_shortest_cards_need_a_label():
    card = "50181234567" + luhn.calc_check_digit("50181234567")
    for place in ("my card is {}", "CC# {} 12/29", "Maestro {}."):
        assert scan(place.format(card)) == scan(place.format(grouped(card))) == place.format(f"[CARD {card}]")
    data = {"cardNumber": int(card), "account": int(card), "note": f"discard {card}", "card": str(int(card) + 1)}
    assert scanner().data(data, shown) == {**data, "cardNumber": f"[CARD {card}]"}
