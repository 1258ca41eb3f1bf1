/* Packing only a range of a source's rows and columns. */
#pragma once

#include "formats/import.h"

/* Restricts an import to its source's `rows` and `columns`, and fills in their defaults. */
moejit_status mj_shard_import(mj_import *import);
