"""Each family with its knobs, on several targets and formats."""

import sys
from pathlib import Path

SEEDS = [
    "\0f16 generic",
    "\1int8-g64-f16-zp generic",
    "\2int4-g128 ampere,rows=64,step=16,warps=4,depth=2,stages=3,blocks=1",
    "\3q4_k skinny,rows=8,warps=4,split=4,depth=2,blocks=2",
    "\4nvfp4 skinny,cluster=2",
    "\4mxfp4 hopper,rows=64,step=16,split=2,consumers=2,depth=2,stages=3,blocks=1",
    "\4int4-g64-f16-fzp-actorder hopper, share=1",
    "\5e4m3-row ampere",
]
for index, seed in enumerate(SEEDS):
    Path(sys.argv[1], str(index)).write_text(seed)
