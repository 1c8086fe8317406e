# shellcheck shell=bash
#
# The servers of the demo and of the benchmark: a coordinator, four servers that
# share the shards between them, and one for the index servers.  Unlike those of
# the tests they reach each other by TCP with a password.

# Prints what a server stores for a password.  A random password needs no
# stretching, which would make each of thousands of connections slow to open.
scram_secret() {
	PASSWORD=$1 perl -MDigest::SHA=hmac_sha256,sha256 -MMIME::Base64 -e '
		my $key = hmac_sha256("salt\0\0\0\1", $ENV{PASSWORD});
		printf q{SCRAM-SHA-256$1:%s$%s:%s}, map { encode_base64($_, "") }
			"salt", sha256(hmac_sha256("Client Key", $key)), hmac_sha256("Server Key", $key)'
}

# fleet_start [SETTING...]
#
# Leaves libpq's variables pointing at the coordinator, which has the functions
# of helpers.sql and of fleet.sql.  fsync starts off, for loading.
fleet_start() {
	local name password ports=()
	password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
	PGUSER=$(unprivileged id -un)
	export PGUSER PGDATABASE=postgres

	for name in shards{1..4} entries; do
		server_start "$name" "fsync = off" "$@"
		psql -Xq <<<"ALTER ROLE CURRENT_USER PASSWORD '$(scram_secret "$password")'"
		ports+=("$PGPORT")
	done
	server_start coordinator "fsync = off" "$@" "shared_preload_libraries = 'global_index'"
	psql -Xq -v ON_ERROR_STOP=1 <<-EOF
		\\set password $password
		\\set ports '${ports[*]}'
		\\i test/lib/helpers.sql
		CREATE EXTENSION global_index;
		\\i tools/lib/fleet.sql
		\\i tools/lib/marketplace.sql
	EOF
}
