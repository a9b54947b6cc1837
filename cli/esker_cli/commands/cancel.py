"""`esker cancel`: withdraw points from `esker ask` that will never have a result."""

import click

from esker import InputError
from esker_cli.options.parsing import parse_point_ids
from esker_cli.options.strategy import plugin_option
from esker_runtime.storage.store.entries import read_cancelled_points
from esker_runtime.storage.store.resume import open_shared_session
from esker_runtime.storage.store.variables import Variables


@click.command("cancel")
@click.argument("store", type=click.Path())
@click.argument("id_lists", metavar="ID...", nargs=-1)
@click.option("--all", "cancels_all", is_flag=True, help="Cancel every pending point.")
@plugin_option
def cancel_command(store: str, id_lists: tuple[str, ...], cancels_all: bool) -> None:
    """Cancel pending points that were lost or never run.

    They count neither as failures nor towards the budget.

    \b
      esker cancel run.db 3 7-9
    """
    if bool(id_lists) == cancels_all:
        raise InputError(
            "Give either the ids to cancel, as in `esker cancel run.db 3 7-9`, or --all."
        )
    ids = parse_point_ids("ID", id_lists)
    with open_shared_session(store) as (session, db):
        pending_ids = session.pending.get_points_by_id().keys()
        cancelled = read_cancelled_points(db, Variables(db.get("problem")))
        repeated_ids = ids & {point_id for point_id, _, _ in cancelled}
        ids = set(pending_ids) if cancels_all else ids - repeated_ids
        for point_id in sorted(ids - pending_ids):
            if db.query_scalar("SELECT 1 FROM evaluations WHERE id = ?", point_id):
                raise InputError(
                    f"The id {point_id} has a result, so it cannot be cancelled. To replace the "
                    f"result, use esker tell --correct {point_id}."
                )
            raise InputError(
                f'"{store}" has not issued the id {point_id}. See esker ask {store} --pending.'
            )
        if ids:
            session.cancel(sorted(ids))
    repeated = f" ({len(repeated_ids)} already cancelled)" if repeated_ids else ""
    click.echo(f"Cancelled {len(ids)}{repeated}. Pending: {len(pending_ids) - len(ids)}.")
