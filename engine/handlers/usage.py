"""Reports a project's usage by day, model and mission."""

from datetime import date

from msgspec.structs import asdict

from missiond_protocol.api.usage import GetUsage, UsageReport, UsageRow

from ..journal.mission_tables import ARCHIVED, UNLISTED
from ..rules.usage import merge_entries, negate_entry
from ..supervisors.project import Project


async def get_usage(project: Project, request: GetUsage) -> UsageReport:
    await project.archiver.ledger.migrate()
    stored = [
        row
        for table in ((ARCHIVED, UNLISTED) if request.missions else ())
        for row in await project.journal.scan(table, limit=request.missions)
    ]
    # Nothing is awaited from here on, so the itemized missions and the sums are from the same moment.
    since, entries = request.since or date.min, project.archiver.ledger.list_entries()
    missions = {key: (each.updated_at, each.label, each.list_usage_entries()) for key, each in stored}
    for mission in project.missions.open.values():
        own_entries = mission.usage_entries if mission.is_finalized else project.usage.list_entries(mission)
        missions[mission.id] = mission.state.updated_at, mission.get_summary().label, own_entries
        entries += () if mission.is_finalized else own_entries
    latest = sorted(missions.items(), key=lambda item: -item[1][0])[: request.missions]
    itemized = [
        UsageRow(**asdict(entry), mission_id=mission_id, label=label)
        for mission_id, (_, label, own_entries) in latest
        for entry in own_entries
        if entry.day >= since
    ]
    others = merge_entries(
        [*(entry for entry in entries if entry.day >= since), *map(negate_entry, itemized)]
    )
    return UsageReport(rows=[*itemized, *(UsageRow(**asdict(entry)) for entry in others)])
