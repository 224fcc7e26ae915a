"""The system calls that a container may make: those that Docker allows by default.

It is a list of what is allowed, so a call that a later kernel adds is refused until it is listed.
The runtime passes over names that this machine's architecture or its libseccomp does not know.
"""

import errno
import socket
from collections.abc import Collection

from topstitch.oci.manifest import Json

_FILES = """
    open openat openat2 creat close close_range dup dup2 dup3 fcntl flock ioctl lseek
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2
    sendfile splice tee vmsplice copy_file_range pipe pipe2 readahead fadvise64 cachestat
    truncate ftruncate fallocate sync syncfs fsync fdatasync sync_file_range
    stat lstat fstat newfstatat statx statfs fstatfs statmount listmount name_to_handle_at
    access faccessat faccessat2 getdents getdents64 getcwd chdir fchdir readlink readlinkat
    mkdir mkdirat rmdir mknod mknodat link linkat symlink symlinkat unlink unlinkat
    rename renameat renameat2 utime utimes utimensat futimesat umask
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat
    getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat
    listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat
"""
_WAITING = """
    select pselect6 poll ppoll epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
    fanotify_mark io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents
    futex futex_wait futex_waitv futex_wake futex_requeue get_robust_list set_robust_list
"""
_MEMORY = """
    brk mmap munmap mremap mprotect msync madvise mincore mseal remap_file_pages map_shadow_stack
    mlock mlock2 mlockall munlock munlockall membarrier memfd_create memfd_secret
    pkey_alloc pkey_free pkey_mprotect process_vm_readv process_vm_writev process_mrelease
"""
_PROCESSES = """
    fork vfork execve execveat exit exit_group wait4 waitid ptrace restart_syscall
    getpid getppid gettid set_tid_address getpgid setpgid getpgrp getsid setsid pidfd_open
    prctl arch_prctl modify_ldt get_thread_area set_thread_area rseq uretprobe
    getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set getcpu
    sched_yield sched_getaffinity sched_setaffinity sched_getattr sched_setattr sched_getparam
    sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval uname sysinfo getrandom
    riscv_flush_icache riscv_hwprobe swapcontext sync_file_range2
"""
_IDENTITY = """
    getuid geteuid getresuid getgid getegid getresgid getgroups capget capset seccomp
    setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups
    landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
_SIGNALS_AND_TIME = """
    kill tkill tgkill pidfd_send_signal pause sigaltstack signalfd signalfd4 rt_sigaction
    rt_sigprocmask rt_sigpending rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo
    rt_tgsigqueueinfo time times gettimeofday clock_gettime clock_getres clock_adjtime adjtimex
    nanosleep clock_nanosleep alarm getitimer setitimer timer_create timer_delete timer_gettime
    timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime
"""
_MESSAGES = """
    socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt
    setsockopt send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_notify mq_getsetattr mq_timedsend mq_timedreceive
"""
_ALWAYS = (_FILES, _WAITING, _MEMORY, _PROCESSES, _IDENTITY, _SIGNALS_AND_TIME, _MESSAGES)
_WITH_CAPABILITY = {
    "BPF": "bpf",
    "DAC_READ_SEARCH": "open_by_handle_at",
    "PERFMON": "perf_event_open",
    "SYSLOG": "syslog",
    "SYS_ADMIN": """
        clone clone3 unshare setns mount umount2 mount_setattr move_mount open_tree
        fsopen fsconfig fsmount fspick sethostname setdomainname quotactl quotactl_fd
        bpf perf_event_open syslog fanotify_init lookup_dcookie
    """,
    "SYS_BOOT": "reboot",
    "SYS_CHROOT": "chroot",
    "SYS_MODULE": "init_module finit_module delete_module",
    "SYS_NICE": "mbind get_mempolicy set_mempolicy set_mempolicy_home_node",
    "SYS_PACCT": "acct",
    "SYS_PTRACE": "kcmp pidfd_getfd process_madvise",
    "SYS_RAWIO": "iopl ioperm",
    "SYS_TIME": "settimeofday clock_settime",
    "SYS_TTY_CONFIG": "vhangup",
}
# CLONE_NEWNS, and the six flags from CLONE_NEWCGROUP to CLONE_NEWNET.
_NEW_NAMESPACES = 0x7E020000
# Plain Linux and its 32-bit form, each also with UNAME26, and the value that only asks.
_PERSONALITIES = (0x0, 0x8, 0x20000, 0x20008, 0xFFFFFFFF)


def seccomp_profile(capabilities: Collection[str]) -> Json:
    """The `linux.seccomp` of an OCI runtime's config. Capabilities are named without CAP_."""
    granted = (names for each, names in _WITH_CAPABILITY.items() if each in capabilities)
    rules = [
        _allowed(" ".join([*_ALWAYS, *granted])),
        _allowed("socket", op="SCMP_CMP_NE", value=socket.AF_VSOCK),
        *(_allowed("personality", op="SCMP_CMP_EQ", value=each) for each in _PERSONALITIES),
    ]
    if "SYS_ADMIN" not in capabilities:
        rules += [
            _allowed("clone", op="SCMP_CMP_MASKED_EQ", value=_NEW_NAMESPACES, valueTwo=0),
            # A filter cannot read clone3's flags. On ENOSYS, the C library uses clone instead.
            {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS},
        ]
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules}


def _allowed(names: str, **first_argument: str | int) -> Json:
    """A rule that allows the named system calls, with an optional test of their first argument."""
    arguments = [{"index": 0, **first_argument}] if first_argument else []
    return {"names": sorted(set(names.split())), "action": "SCMP_ACT_ALLOW", "args": arguments}
