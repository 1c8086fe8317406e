# shellcheck shell=bash
#
# The servers of the demo and of the benchmark: a coordinator, four servers that
# share the shards between them, and one for the index servers.  Unlike those of
# the tests they keep fsync on, and reach each other by TCP with a password.

# fleet_start [SETTING...]
#
# Leaves libpq's variables pointing at the coordinator, which has the functions
# of helpers.sql and of fleet.sql.
fleet_start() {
	local name password ports=()
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
	PGUSER=$(unprivileged id -un)
	export PGUSER PGDATABASE=postgres

	for name in shards{1..4} entries; do
		server_start "$name" "$@"
		psql -Xq <<<"ALTER ROLE CURRENT_USER PASSWORD '$password'"
		ports+=("$PGPORT")
	done
	server_start coordinator "$@" "shared_preload_libraries = 'global_index'"
	psql -Xq -v ON_ERROR_STOP=1 <<-EOF
		\\set password $password
		\\set ports '${ports[*]}'
		\\i test/lib/helpers.sql
		CREATE EXTENSION global_index;
		\\i test/lib/fleet.sql
		\\i test/lib/marketplace.sql
	EOF
}
