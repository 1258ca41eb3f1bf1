#pragma once

#include "formats/import.h"

/* Narrows an import to its source's rows and columns, and fills in their defaults. */
moejit_status mj_slice_import(mj_import *import);
