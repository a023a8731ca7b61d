"""These handlers copy, export and publish a conversation from the workspace, with secrets redacted."""

from orchestrator.client import verbs
from orchestrator.model.errors import SegueError
from orchestrator.model.text import visible
from orchestrator.system.threads import in_thread
from orchestrator.tui.screens.dialog import ChoiceDialog, InputDialog, typed_path
from orchestrator.tui.workspace import WorkspaceScreen
from orchestrator.verbs.workspace.tabs import OpenTab


def _removed(secrets: int) -> str:
    return f" Secrets removed: {secrets}." if secrets else ""


async def to_clipboard(workspace: WorkspaceScreen, text: str, what: str, more: str = "") -> None:
    """Copies to the terminal's clipboard, which works over SSH, and also to the desktop's."""
    from orchestrator.client import files

    workspace.app.copy_to_clipboard(text)
    try:
        await in_thread(files.copy, text)
        workspace.notify(f"Copied {what}.{more}")
    except SegueError:
        workspace.notify(f"Gave {what} to the terminal's clipboard.{more}")


async def copy_id(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    await to_clipboard(workspace, tab.session, tab.session)


async def copy_conversation(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    made = await workspace.call(verbs.exports.Render(session=tab.session, format="markdown"))
    await to_clipboard(workspace, made.text, "the conversation", _removed(made.redacted))


async def export(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.client import files

    app, name = workspace.app, verbs.exports.file_name(tab.session, "html")
    if not (typed := await app.push_screen_wait(InputDialog("Export as HTML to", name))):
        return
    if (path := typed_path(typed)).is_dir():
        path /= name
    if path.is_file() and not await app.push_screen_wait(
        ChoiceDialog("Export as HTML", f"{path} exists.", {"replace": "Replace it"})
    ):
        return
    done = await in_thread(
        files.export, workspace.transport, tab.session, "html", path=path, overwrite=True, theme=app.theme
    )
    workspace.notify(f"Exported to {done.path}.{_removed(done.redacted)}")


async def gist(workspace: WorkspaceScreen, tab: OpenTab) -> None:
    from orchestrator.client import files

    warning = (
        "The whole conversation goes to GitHub, with tool output. Secrets that Segue recognises are removed. "
        "Anyone who has the link can read a secret gist."
    )
    choice = ChoiceDialog(
        "Publish as GitHub Gist", warning, {"secret": "Secret gist", "public": "Public gist"}
    )
    if kind := await workspace.app.push_screen_wait(choice):
        done = await in_thread(
            files.export, workspace.transport, tab.session, "markdown", gist=True, public=kind == "public"
        )
        await to_clipboard(workspace, done.url or "", done.url or "", _removed(done.redacted))


async def offer_link(workspace: WorkspaceScreen, address: str) -> None:
    """Shows a link's address without opening it, because its text may hide where it leads."""
    if await workspace.app.push_screen_wait(
        ChoiceDialog("Link", address[:1000], {"copy": "Copy the address"})
    ):
        await to_clipboard(workspace, visible(address), "the address")
