"""Writes the sample invoices beside this file, from the lines of `infra/order.csv`. Both companies are invented."""

import csv
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).parent
ORDERED = list(csv.DictReader((HERE.parents[1] / "infra/order.csv").read_text().splitlines()))
ROWS_ON_A_PAGE = 56


def invoice(number: str, lines: list[dict], *, vendor: str = "V-100", order: str = "PO-7001") -> bytes:
    amounts = [int(line["quantity"]) * Decimal(line["price"]) for line in lines]
    row = "{item:<9}{description:<34}{quantity:>9}{price:>10}{amount:>12}".format
    return _pdf(
        [
            *("INVOICE", "", "From: Quillbrack Fasteners Ltd", "To:   Orrowdale Cycle Works Ltd", ""),
            *(f"Vendor: {vendor}", f"Number: {number}", f"Order:  {order}", ""),
            row(item="Item", description="Description", quantity="Quantity", price="Price", amount="Amount"),
            *(row(**line, amount=amount) for line, amount in zip(lines, amounts, strict=True)),
            *("", f"Total: {sum(amounts)}"),
        ]
    )


def _pdf(rows: list[str]) -> bytes:
    """A4 pages of Courier, uncompressed. A row must be ASCII, with no bracket or backslash."""
    pages = [rows[start : start + ROWS_ON_A_PAGE] for start in range(0, len(rows), ROWS_ON_A_PAGE)]
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Courier >>",
    ]
    for page in pages:
        text = "\n".join(["BT /F1 10 Tf 13 TL 70 790 Td", *(f"({row}) Tj T*" for row in page), "ET"])
        shared = "/Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Resources << /Font << /F1 3 0 R >> >>"
        objects.append(f"<< {shared} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(text)} >>\nstream\n{text}\nendstream")
    # Bytes above 127 in the second line mark a PDF as binary.
    body, table, size = "%PDF-1.4\n%\xe2\xe3\xcf\xd3\x00\n", "0000000000 65535 f \n", len(objects) + 1
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + end).encode("latin-1")


if __name__ == "__main__":
    (HERE / "INV-2041.pdf").write_bytes(invoice("INV-2041", ORDERED))
    (HERE / "INV-2042.pdf").write_bytes(invoice("INV-2042", ORDERED[:2]))
