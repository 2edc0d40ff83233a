"""pyverbs in benchmark A. For each count that it reads, it prints the nanoseconds of one write."""
import sys
import time

from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

SIZE = 64
DEPTH = 32


def main() -> None:
    context = Context(name="stand_in0")
    pd = PD(context)
    cq = CQ(context, 256)
    qp = QP(pd, QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=DEPTH)))
    region = MR(pd, 4096, enums.IBV_ACCESS_LOCAL_WRITE)
    for line in sys.stdin:
        operations = int(line)
        completed = 0
        start = time.perf_counter_ns()
        while completed < operations:
            for wr_id in range(DEPTH):
                segment = SGE(region.buf, SIZE, region.lkey)
                request = SendWR(wr_id, opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[segment])
                request.set_wr_rdma(1, 8192)
                qp.post_send(request)
            completed += cq.poll(DEPTH)[0]
        print((time.perf_counter_ns() - start) / operations, flush=True)


main()
