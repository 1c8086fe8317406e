# shellcheck shell=bash
#
# A sandbox is a private copy of a PostgreSQL installation with this checkout
# built and installed in it, so that tests need no system-wide install:
#
#   install/    the server's bin, lib and share folders, and the extension
#   source/     a copy of the checkout, with the object files
#   template/   a fresh data directory, to copy instead of running initdb
#   run.*/      the data directories and logs of one run
#
# It lives in the temporary folder, because servers refuse to run as root and
# the user that stands in for root may not be able to read the checkout.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Runs a command as the user that owns the servers.
unprivileged() {
	if ((EUID == 0)); then
		setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups \
			env HOME="$sandbox" USER=nobody LOGNAME=nobody "$@"
	else
		"$@"
	fi
}

# Hands a folder to that user.
give_away() {
	((EUID != 0)) || chown "nobody:$(id -g nobody)" "$@"
}

# Makes an empty sandbox and prints its path.
sandbox_create() {
	local path
	path=$(mktemp -d "${TMPDIR:-/tmp}/global_index.XXXXXX")
	chmod 755 "$path"
	echo "$path"
}

# Prints the path of the sandbox that this checkout keeps for an installation.
# Builds with different flags need different values of the second argument.
sandbox_cached() {
	local link
	link=$checkout/.sandbox/$({ "$1" && echo "$checkout" "${2-plain}"; } | cksum | cut -d' ' -f1)
	if [[ ! -d $link || ! -O $link ]]; then
		mkdir -p "$checkout/.sandbox"
		ln -sfn "$(sandbox_create)" "$link"
	fi
	readlink "$link"
}

# Programs look for lib and share beside themselves, so only they are copied.
copy_installation() {
	local pg_config=$1 root=$2 bin folder
	bin=$("$pg_config" --bindir)
	rm -rf "$root.new"
	for folder in $("$pg_config" --pkglibdir --sharedir); do
		mkdir -p "$root.new$folder"
		cp -RsH "$folder/." "$root.new$folder"
	done
	mkdir -p "$root.new$bin"
	cp -RLp "$bin"/{pg_*,postgres,psql,pgbench,*db} "$root.new$bin"

	# Conda's builds do not: their paths were written into the binary when they
	# were installed, followed by padding that leaves room for ours.
	if [[ $("$root.new$bin/pg_config" --sharedir) == "$("$pg_config" --sharedir)" ]]; then
		for folder in $("$pg_config" --pkglibdir --sharedir); do
			ROOT=$root OLD=$folder perl -0777 -pi -e '
				my $padding = "\0" x length $ENV{ROOT};
				s/(?<=\0)(\Q$ENV{OLD}\E)$padding\0/$ENV{ROOT}$1\0/g' "$root.new$bin"/{postgres,pg_config}
		done
	fi
	mv "$root.new" "$root"
}

# sandbox_install PG_CONFIG SANDBOX [MAKE ARGUMENT...]
#
# Brings a sandbox up to date with the checkout.
sandbox_install() (
	local pg_config=$1 path=$2 compiler
	shift 2
	umask 022
	exec 9>"$path/lock"
	flock 9
	[[ -d $path/install ]] || copy_installation "$pg_config" "$path/install"

	# Only files that differ get a new time, so the build is incremental.
	rsync -rlp --checksum --delete --chmod=a+rX --exclude=/.git \
		--exclude-from="$checkout/.gitignore" "$checkout/" "$path/source"

	# A binary distribution may name a compiler that it does not ship.
	PATH=$PATH:$("$pg_config" --bindir)
	compiler=$("$pg_config" --cc)
	command -v "${compiler%% *}" >/dev/null || compiler=gcc
	env -u MAKEFLAGS -u MAKELEVEL make -s -C "$path/source" -j"$(nproc)" install \
		PG_CONFIG="$pg_config" DESTDIR="$path/install" CC="$compiler" with_llvm=no "$@"
)

# sandbox_enter PG_CONFIG SANDBOX
#
# Puts the sandbox's programs on PATH, with nothing in the environment that
# could lead them to another server, and changes to its copy of the checkout.
sandbox_enter() {
	local name
	sandbox=$2
	bindir=$sandbox/install$("$1" --bindir)
	pgxs_tests=$sandbox/install$("$1" --pkglibdir)/pgxs/src/test
	for name in $(compgen -e PG); do
		[[ $name == PG_* ]] || unset "$name"
	done
	export PATH=$bindir:$PATH LC_ALL=C INITDB_TEMPLATE=$sandbox/template
	export PG_REGRESS=$pgxs_tests/regress/pg_regress
	cd "$sandbox/source" || exit
	(flock 9 && make_template) 9>"$sandbox/lock"
}

# The socket is in a private folder and trusts; TCP asks for a password.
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

# Makes the folder $run for this run's servers, which end with the script.
run_begin() {
	run=$(mktemp -d "$sandbox/run.XXXXXX")
	give_away "$run"
	trap run_end EXIT
	trap 'exit 130' INT TERM HUP
}

run_end() {
	local pidfile
	while IFS= read -r pidfile; do
		unprivileged pg_ctl stop -s -m immediate -D "${pidfile%/*}" 2>/dev/null || true
	done < <(find "$run" -maxdepth 5 -name postmaster.pid)
	rm -rf "$run"
}

# server_start NAME [SETTING...]
#
# Starts a new server in $run on a free port, and points PGHOST and PGPORT at it.
server_start() {
	local data=$run/$1 _
	shift
	cp -a "$INITDB_TEMPLATE" "$data"
	printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$run'" \
		"log_line_prefix = '%m [%p] %q%d %a '" "$@" >>"$data/postgresql.conf"

	# Only binding a port shows that it is free.
	for _ in {1..20}; do
		export PGHOST=$run PGPORT=$((10200 + RANDOM % 22000))
		echo "port = $PGPORT" >>"$data/postgresql.conf"
		rm -f "$data.log"
		unprivileged pg_ctl start -s -D "$data" -l "$data.log" 2>/dev/null && return
		grep -qE 'already in use|lock file' "$data.log" || break
	done
	cat "$data.log" >&2
	die "could not start a server in $data"
}
