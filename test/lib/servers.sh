# shellcheck shell=bash
#
# Starts private servers with the programs on PATH, and ends them with the script.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# Variables for the environment of the servers alone, as NAME=VALUE.
server_env=()

die() {
	echo "${0#"$checkout"/}: $*" >&2
	exit 1
}

# Runs a command as the user that owns the servers, which refuse to run as root.
unprivileged() {
	if ((EUID == 0)); then
		setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
			env HOME=/nonexistent USER=nobody LOGNAME=nobody "$@"
	else
		"$@"
	fi
}

# Hands files to that user.
give_away() {
	((EUID != 0)) || chown -R "nobody:$(id -g nobody)" "$@"
}

# Makes a private folder that this user can reach, and prints its path.
temporary_folder() {
	local parent=${TMPDIR:-/tmp}

	# The path of a socket has room for about 100 bytes, and make for no spaces.
	[[ $parent =~ ^/[[:alnum:]/._-]{1,40}$ ]] && unprivileged test -x "$parent" || parent=/tmp
	mktemp -d "$parent/global_index.XXXXXX"
}

# Makes the folder $run for this script's servers, and removes from the
# environment whatever could lead a client to another server.
run_begin() {
	local name
	for name in $(compgen -e PG); do
		[[ $name == PG_* ]] || unset "$name"
	done
	export LC_ALL=C
	run=$(temporary_folder)
	trap run_end EXIT
	trap 'exit 130' INT TERM HUP PIPE
	give_away "$run"
}

run_end() {
	trap "" INT TERM HUP PIPE
	cd /
	servers_stop "$run"
	rm -rf "$run"
}

# Ends the servers that still run in a folder.
servers_stop() {
	local pidfile
	while IFS= read -r pidfile; do
		unprivileged pg_ctl stop -s -t 10 -m immediate -D "${pidfile%/*}" 2>/dev/null || true
	done < <(find "$1" -maxdepth 6 -name postmaster.pid)
}

# Makes the data directory that is copied instead of running initdb for each
# server.  The socket is in a private folder and trusts; TCP asks for a password.
make_template() {
	local new=$INITDB_TEMPLATE.new
	[[ ! -d $INITDB_TEMPLATE ]] || return 0
	rm -rf "$new"
	mkdir "$new"
	give_away "$new"
	unprivileged initdb -D "$new" --no-sync --no-locale --encoding=UTF8 \
		--auth-local=trust --auth-host=scram-sha-256 >/dev/null
	mv "$new" "$INITDB_TEMPLATE"
}

# server_start NAME [SETTING...]
#
# Starts a new server in $run on a free port, and points PGHOST and PGPORT at it.
server_start() {
	local data=$run/$1 _
	shift
	: "${INITDB_TEMPLATE:=$run/template}"
	make_template
	cp -a "$INITDB_TEMPLATE" "$data"
	printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$run'" \
		"log_line_prefix = '%m [%p] %q%d %a '" "$@" >>"$data/postgresql.conf"

	# Only binding a port shows that it is free.  TAP tests reserve those from 10200 up.
	for _ in {1..20}; do
		export PGHOST=$run PGPORT=$((6100 + RANDOM % 4100))
		echo "port = $PGPORT" >>"$data/postgresql.conf"
		rm -f "$data.log"
		unprivileged env "${server_env[@]}" pg_ctl start -s -D "$data" -l "$data.log" 2>/dev/null &&
			return
		grep -qE 'already in use|lock file' "$data.log" || break
	done
	cat "$data.log" >&2
	die "could not start a server in $data"
}
