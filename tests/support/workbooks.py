"""Builds small .xlsx files."""

import io

import openpyxl


def xlsx(*rows, formats=None, merged=(), other=None):
    """A workbook of these rows, as bytes.

    `formats` maps cells to number formats, `merged` lists ranges such as "A1:B1", and `other` is the only row
    of a second sheet.
    """
    book, output = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
    if other:
        book.create_sheet("Notes").append(other)
    book.save(output)
    return output.getvalue()
