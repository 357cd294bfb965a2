"""Describes the parts of a pod that only Pod Security admission judges.

None of these can be part of a reference cycle, so the garbage collector is spared from tracking them.
"""

from defrag.kube.objects import Struct


class Profile(Struct, gc=False):
    type: str = ""


class SeLinuxOptions(Struct, gc=False):
    type: str = ""
    user: str = ""
    role: str = ""


class WindowsOptions(Struct, gc=False):
    host_process: bool = False


class Capabilities(Struct, gc=False):
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class Sysctl(Struct, gc=False):
    name: str = ""


class SecurityContext(Struct, gc=False):
    """This serves for a pod and for a container, which share most of their fields."""

    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    seccomp_profile: Profile | None = None
    app_armor_profile: Profile | None = None
    se_linux_options: SeLinuxOptions = SeLinuxOptions()
    windows_options: WindowsOptions = WindowsOptions()
    sysctls: tuple[Sysctl, ...] = ()
    privileged: bool = False
    allow_privilege_escalation: bool = True
    capabilities: Capabilities = Capabilities()
    proc_mount: str = "Default"


class Endpoint(Struct, gc=False):
    host: str = ""


class Handler(Struct, gc=False):
    """A handler is what a probe or a lifecycle hook calls."""

    http_get: Endpoint = Endpoint()
    tcp_socket: Endpoint = Endpoint()

    @property
    def names_a_host(self) -> bool:
        return bool(self.http_get.host or self.tcp_socket.host)


class Lifecycle(Struct, gc=False):
    post_start: Handler | None = None
    pre_stop: Handler | None = None
