# Builds global_index with PGXS.  docs/development.md describes the targets.

EXTENSION = global_index
MODULE_big = global_index
PGFILEDESC = "global_index - indexes that span the partitions of a table"

# The folder of this file, which is not the current one in a VPATH build.
top := $(dir $(firstword $(MAKEFILE_LIST)))
files = $(sort $(patsubst $(top)%,%,$(wildcard $(addprefix $(top),$(1)))))
names = $(basename $(notdir $(call files,$(1))))
under_src = $(sort $(patsubst $(top)%,%,$(shell find $(top)src -name '$(1)')))

DATA := $(call files,sql/global_index--*.sql monitoring/*.yml)
SOURCES := $(call under_src,*.c)
EMBEDDED := $(addsuffix .inc,$(call under_src,*.sql))
OBJS = $(SOURCES:.c=.o)

PG_CPPFLAGS = -Isrc -I$(top)src -I$(libpq_srcdir)
SHLIB_LINK_INTERNAL = $(libpq)
EXTRA_CLEAN = $(EMBEDDED) $(OBJS:.o=.d)

# The launcher gives each test fresh databases and the helper functions.
LAUNCHER = --use-existing --launcher='$(top)test/launch $(bindir)'
REGRESS := $(filter-out global_index--%,$(call names,sql/*.sql))
REGRESS_OPTS = $(LAUNCHER)
ISOLATION := $(call names,test/specs/*.spec)
ISOLATION_OPTS = $(LAUNCHER) --inputdir=$(top)test
TAP_TESTS = 1
PROVE_TESTS = test/t/*.pl

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
ifneq ($(wildcard $(PGXS)),)
include $(PGXS)
else
# The targets that install missing packages have to work without PGXS.
all install installcheck:
	$(error "$(PG_CONFIG) --pgxs" found no PGXS: install PostgreSQL's server development package, or set PG_CONFIG)
endif

CONTRIB_TESTDB = regress_coordinator
ISOLATION_TESTDB = regress_coordinator
PG_PROVE_FLAGS += -I test/lib

$(OBJS): override CFLAGS += -MMD -MP
$(OBJS) $(OBJS:.o=.bc): | $(EMBEDDED)
-include $(wildcard $(OBJS:.o=.d))

# SQL that runs on other servers becomes a C string literal.
%.sql.inc: %.sql
	@mkdir -p $(@D)
	sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/' $< >$@

export PG_CONFIG

.PHONY: test sanitize cassert soak demo bench dist deb distcheck format lint clean-sandboxes

test:
	@$(top)test/run $(TESTS)

sanitize cassert:
	@$(top)test/run --$@ $(TESTS)

soak: FAULTS = 500
soak:
	@GLOBAL_INDEX_FAULTS=$(FAULTS) GLOBAL_INDEX_TEST_TIMEOUT=0 $(top)test/run test/t/crash.pl

demo:
	@$(top)tools/demo/run $(if $(PSQL),--psql)

bench:
	@$(top)tools/bench/run $(if $(PUBLISH),--publish) $(if $(ROWS),--rows=$(ROWS)) \
		$(if $(PACE),--pace=$(PACE)) $(SECTIONS)

dist deb:
	@$(top)tools/package $@

distcheck:
	@$(top)tools/distcheck

format:
	clang-format -i $(call under_src,*.[ch])

lint: $(EMBEDDED)
	@$(top)tools/lint $(CPPFLAGS)

clean: clean-sandboxes
clean-sandboxes:
	@$(top)tools/clean
