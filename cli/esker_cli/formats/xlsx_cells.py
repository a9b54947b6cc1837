"""Find the cells of an .xlsx workbook whose stored number is not the one that its user sees.

python-calamine reports neither formulas nor number formats, so they are read from the XML.
"""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

BUILTIN_PERCENT_FORMATS = {"9": "0%", "10": "0.00%"}
FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # a literal % does not scale the number
TRUE_VALUES = ("1", "true")

type CellErrors = dict[tuple[int, int], str]  # by row and column index


def find_cell_errors(archive: ZipFile, sheet_name: str) -> CellErrors:
    if "xl/workbook.xml" not in archive.namelist():  # .ods
        return {}
    workbook = _parse_part(archive, "workbook.xml")
    relations = _parse_part(archive, "_rels/workbook.xml.rels")
    targets = {each.get("Id"): each.get("Target", "") for each in relations}
    sheet = next(
        each for each in workbook.iterfind(".//{*}sheet") if each.get("name") == sheet_name
    )
    target = next(targets[value] for key, value in sheet.items() if key.endswith("}id"))
    # A library that cannot calculate stores 0 as each result, and sets one of these flags.
    has_placeholders = any(
        each.get("fullCalcOnLoad") in TRUE_VALUES or each.get("calcOnSave", "1") not in TRUE_VALUES
        for each in workbook.iterfind("{*}calcPr")
    )
    placeholders = ("", "0") if has_placeholders else ("",)
    percent_styles = _find_percent_styles(archive)
    errors: CellErrors = {}
    for position, cell in _iterate_cells(_parse_part(archive, target)):
        formula, value = cell.find("{*}f"), cell.findtext("{*}v", "")
        is_numeric = cell.get("t", "n") == "n"
        if formula is not None and is_numeric and value in placeholders:
            for each in _list_formula_positions(formula) or [position]:
                errors[each] = (
                    "has a formula that was never calculated. Recalculate and save the workbook in "
                    "a spreadsheet program, or write the number"
                )
        elif is_numeric and value and int(cell.get("s", 0)) in percent_styles:
            errors[position] = (
                f"is ambiguous: it holds {float(value):.15g}, but shows {100 * float(value):.15g}%."
                " Format it as a number, and write the one that you mean"
            )
    return errors


def _parse_part(archive: ZipFile, path: str) -> Element:
    return ElementTree.fromstring(archive.read(posixpath.join("/xl", path).lstrip("/")))


def _find_percent_styles(archive: ZipFile) -> set[int]:
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = _parse_part(archive, "styles.xml")
    codes = BUILTIN_PERCENT_FORMATS | {
        each.get("numFmtId", ""): each.get("formatCode", "")
        for each in styles.iterfind("{*}numFmts/*")
    }
    return {
        index
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*"))
        if "%" in FORMAT_LITERAL.sub("", codes.get(style.get("numFmtId", ""), ""))
    }


def _iterate_cells(sheet: Element) -> Iterator[tuple[tuple[int, int], Element]]:
    """A row or a cell without the attribute "r" follows the previous one."""
    row_index = -1
    for row in sheet.iterfind("{*}sheetData/*"):
        row_index, column_index = int(row.get("r", row_index + 2)) - 1, -1
        for cell in row:
            name = cell.get("r")
            column_index = xl_cell_to_rowcol(name)[1] if name else column_index + 1
            yield (row_index, column_index), cell


def _list_formula_positions(formula: Element) -> list[tuple[int, int]]:
    """An array formula fills a range, of which only the first cell has the formula."""
    if formula.get("t") != "array":
        return []
    corners = list(map(xl_cell_to_rowcol, formula.get("ref", "").split(":")))
    (top, left), (bottom, right) = corners[0], corners[-1]
    return [(row, column) for row in range(top, bottom + 1) for column in range(left, right + 1)]
