"""An install's folders, as paths relative to its root."""

import sys
from pathlib import Path

from app.changes.restore_points import Site
from app.changes.tree import Tree, ancestors, relative
from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.machine import Layout


def site_of(layout: Layout) -> Site:
    folders = (layout.prefix, layout.site_packages, layout.scripts, layout.comfy_dir, layout.custom_nodes)
    prefix, site_packages, scripts, comfy_dir, custom_nodes = (inside(folder, layout.root) for folder in folders)
    return Site(prefix, site_packages, scripts, comfy_dir, custom_nodes, layout.is_windows)


def inside(path: Path, root: Path) -> str:
    try:
        return relative(path, root)
    except ValueError:
        raise SageUpError(
            _("{folder} is on another drive than {root}, so it cannot be changed safely.").format(
                folder=path, root=root
            ),
            _("Keep ComfyUI, its Python and its custom_nodes folder on one drive."),
        ) from None


def ignores_case(site: Site) -> bool:
    return site.windows or sys.platform == "win32"


def live_tree(root: Path, site: Site) -> Tree:
    folders = {site.prefix, site.site_packages, site.scripts, site.comfy_dir, site.custom_nodes}
    return Tree(root, ignores_case(site), folders | ancestors(folders))


def mirror_tree(folder: Path, site: Site) -> Tree:
    return Tree(folder, ignores_case(site), mirror=True)
