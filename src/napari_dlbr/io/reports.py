"""Reading and writing `report.json`."""

import json
from pathlib import Path

from napari_dlbr.core.errors import UnreadableFile
from napari_dlbr.core.report import FORMAT_VERSION, LandmarkScore, Report
from napari_dlbr.io.atomic import staged
from napari_dlbr.io.table_writing import write_table
from napari_dlbr.io.versions import check_version

REPORT_FILE = "report.json"


def load_report(result: str | Path) -> Report:
    """Read the report of a result folder, without its images."""
    file = Path(result) / REPORT_FILE
    if not file.is_file():
        raise UnreadableFile(
            f"{result} is not a result: it has no {REPORT_FILE}. "
            "Name the folder of one stack, inside a batch's folder."
        )
    try:
        content = json.loads(file.read_bytes())
        check_version(content["format_version"], FORMAT_VERSION, file)
        return Report.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        problem = " ".join(str(error).partition("[type=")[0].split())[:200]
        raise UnreadableFile(f"{file} is damaged ({problem}). Register the stack again.") from error


def save_report(report: Report, result: Path) -> None:
    with staged(result / REPORT_FILE, replace=True) as partial:
        # Escaped to ASCII, it reads the same in any program's default encoding.
        partial.write_text(json.dumps(report.model_dump(), indent=2) + "\n", encoding="ascii")


def find_results(folder: Path) -> list[Path]:
    """The result folders directly inside a batch's folder."""
    reports = folder.glob(f"*/{REPORT_FILE}")
    return sorted(file.parent for file in reports if not file.parent.name.startswith("."))


def save_landmark_scores(report: Report, path: str | Path) -> None:
    """Write each landmark's position and scores to a new CSV."""
    rows = [[*mark.model_dump().values(), report.landmark_kind] for mark in report.landmarks]
    write_table(path, [*LandmarkScore.model_fields, "landmark_kind"], rows)
