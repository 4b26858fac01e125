"""The words of UCX's own settings, and the device names that drivers choose. Neither identifies anyone."""

import re

# The words in the names, defaults and choices of the settings of UCX 1.13 to 1.22, and its units.
_WORDS = """
abrt acc accelerator accum ack adaptive addr address af affinity align all alloc alrm always am amd amo any
ar async atomic atp ats attr auto aux av b backlog backoff based batch bb bcopy bf bind bistro bits block
bps bridge broadwell bt buffer bufs builtin bus bw bytes cache capacity channels check chunk class cm cma
cmpl cnt command compact component config conn connect contiguous copy count counter cpu cpy cq cqe cswap
ctx cuda cxi cyclic d2d d2h data db dc dci dcis dcs dcsrq dct ddp debug dedicated default deregs dest device
devices devx dgid diag diff dir direct disabled distance dlopen dm dmabuf domain drop duration dv dynamic
eager ece efa elem elems emulated emulation enable enabled env ep eps error errors eth event events exit exp
expected extra fabric factor failover failure fallback false far fast fatal fc fence fetch fifo file filter
flags flid flush footer force fork format fpe frag freeze freq fujitsu full func g gaudi gb gbps gda gdb gdr
gdrcopy generic genoa get gets gga gib gibps gid global gpu grace grow growth guess gva h h2d handle handles
handling handshake hard hash haswell hca hdr heap hfi1 hits hook hooks hop host huge hugetlb hup hw hwm
hybrid ib icelake id idle ill imm inactive index indirect inet inet6 inf info init initial inl inline int
intel inter interval intra inv invalid invalidate iov ipc ipv4 ipv6 is ivybridge jump k ka kb kbps keepalive
keepcnt keepidle keepintvl kib klm knem lag lane lanes lat lazy len level lid limit linger link list
listener lo loc local log loopback lujiazui m mail malloc managed max mb mbps md mds mem memcpy memory
memtrack memtype merged methods mib milan min mio misses mlock mlx4 mlx5 mm mmap mmio mnnvl mod mode
moderation module modules monaka mp mpool ms mt mtcopy mtu multi mutex n name naples nb nbr nearest nehalem
net network nic no node nodelay nonblock none now ns nt num numa nvidia objects odp off offload on ooo op
ops ordering ordinal overhead p path paths pause pci pcie peer per perf period pfn phb pipeline pkey plugin
poke policy poll pool port posix post ppln ppn pre pref prefer preferred prefetch prefix prevent primary
print prio priority priv proc process prof profile progress proto protos ptr purge put puts qpn queue quiet
quota rails rand range ratio rc rcache rcqp rcsrq rcvbuf rd rdma rdmacm reachability read recovery recv reg
regions regs relaxed release reloc remote removed reply req request reserved reset resolve resource resp
retain retries retry reuseaddr reverse rkey rma rndv rnr ro roce rocm rome rotate route rpath rtr rts rw rx
s sa sandybridge scheme scopy sd sec seed seg segv select self send sendv serialized set sge sgl shared shm
short sigalrm sigbus sigfpe sighup sigill signal signals signo sigpool sigsegv single site size sizes
skylake sl slow sm smkey sndbuf sock sockaddr sockcm soft source specs spinlock src srd srq stat stats
stderr stdout stream streams strided strides strong subnet subnets sw switch syn sync sys sysfs sysv t
tables tag tb tcp term thp thread thresh tick time timeout timer tl tls tm to topo trace traffic transfer
transport trigger true try turin tx type types ucm uct ucx ud ugni umr unexpected unified unknown unload
unmap unreleased unused us use user usr1 usr2 v v1 v2 vars vera verbs version vfs via wakeup warn weak
westmere whole window wireup wnd worker wr write write0 wudaokou x xgvmi xpmem y yes zcopy ze zhangjiang
zhaoxin zip zipping
"""
WORDS = frozenset(_WORDS.split())

# Not enx..., which holds a MAC address.
DEVICE = re.compile(
    r"(?:lo|(?:eth|em|ib|bond|hsn|rxe|siw|irdma|cxi|device)\d+"
    r"|(?:mlx\d|mlx5_bond|hfi1|efa|bnxt_re|rxe|hns|erdma|ionic)_?\d+"
    r"|(?:en|ib|roce|rdma)(?:P\d+)?(?:(?:np|[opsfdv])\d+)+)(?:[.:]\d+)?"
)
_QUANTITY = re.compile(r"0x[0-9a-f]+|\d+(?:e\d*)?(?P<unit>[a-z]*)")


def foreign_words(text: str) -> list[str]:
    """The words of `text` that are not UCX's, a number, or a driver's name for a device."""
    plain = re.sub(rf"(?<!\w){DEVICE.pattern}(?!\w)", " ", text)
    return [word for word in re.findall(r"[^\W_]+", plain) if not _is_known(word.lower())]


def _is_known(word: str) -> bool:
    if quantity := _QUANTITY.fullmatch(word):
        return not quantity["unit"] or quantity["unit"] in WORDS
    return word in WORDS
