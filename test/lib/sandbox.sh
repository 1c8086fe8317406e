# shellcheck shell=bash
#
# A sandbox is a private copy of a PostgreSQL installation with this checkout
# built and installed in it, so that tests need no system-wide install:
#
#   install/    the server's bin, lib and share folders, and the extension
#   source/     a copy of the checkout, with the object files
#   template/   a fresh data directory
#
# It lives in the temporary folder, because the user that stands in for root may
# not be able to read the checkout.

# shellcheck source=test/lib/servers.sh
source "$(dirname "${BASH_SOURCE[0]}")/servers.sh"
# shellcheck source=test/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"
# shellcheck source=test/lib/cassert.sh
source "$(dirname "${BASH_SOURCE[0]}")/cassert.sh"

# Prints the absolute path of a program.
locate_program() {
	local path
	path=$(command -v "$1") || die "found no $1"
	realpath -s "$path"
}

control_value() {
	sed -n "s/^$1 = '\(.*\)'$/\1/p" "$checkout/global_index.control"
}

major_version() {
	"$1" --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/'
}

# Lists the project's files under the current folder, without what a build makes.
source_files() {
	find . -regextype posix-extended -type f \
		-regex '\./((\.ci|docs|expected|monitoring|sql|src|test|tools)/.*|[^/]*\.(md|control)|Makefile|LICENSE|\.(clang|perl)[^/]*|\.gitignore)' \
		! -regex '.*\.(o|d|bc|inc)' -printf '%P\n' | LC_ALL=C sort
}

checksums() {
	(cd "$1" && source_files | xargs -r -d '\n' sha1sum)
}

# Prints the lines that only the first of two lists of checksums has, as file names.
only_in_first() {
	grep -vxFf <(echo "$2") <<<"$1" | cut -s -d' ' -f3- || true
}

# Only files that differ are copied and get a new time, so the build is incremental.
copy_source() {
	local target=$1 new old
	mkdir -p "$target"
	new=$(checksums "$checkout")
	old=$(checksums "$target")
	only_in_first "$old" "$new" | (cd "$target" && xargs -r -d '\n' rm)
	only_in_first "$new" "$old" | (cd "$checkout" && xargs -r -d '\n' cp --parents -t "$target")
	chmod -R a+rX "$target"
}

# Prints the path of the sandbox that this checkout keeps for an installation
# and for the compiler flags in COPT.
sandbox_cached() {
	local link
	link=$checkout/.sandbox/$({ "$1" && echo "$checkout $EUID ${COPT-}"; } | cksum | cut -d' ' -f1)
	mkdir -p "$checkout/.sandbox"
	(
		flock 9
		[[ -d $link && -O $link ]] || ln -sfn "$(temporary_folder)" "$link"
	) 9<"$checkout/.sandbox"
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

# build PG_CONFIG FOLDER [MAKE ARGUMENT...]
build() {
	local pg_config=$1 folder=$2 path compiler
	shift 2

	# A binary distribution may name a compiler that it does not ship.
	path=$PATH:$("$pg_config" --bindir)
	compiler=$("$pg_config" --cc)
	PATH=$path command -v "${compiler%% *}" >/dev/null || compiler=gcc

	# With no folder in the debugging information, sandboxes can share objects.
	! command -v ccache >/dev/null || compiler="ccache $compiler -fdebug-prefix-map=$folder=."
	env -u MAKEFLAGS -u MAKELEVEL PATH="$path" make -s -C "$folder" -j"$(nproc)" \
		PG_CONFIG="$pg_config" CC="$compiler" "$@"
}

# sandbox_install PG_CONFIG SANDBOX
#
# Brings a sandbox up to date with the checkout.
sandbox_install() (
	local config=$1 path=$2
	umask 022
	mkdir -p "$path"
	chmod 755 "$path"
	exec 9>"$path/lock"
	flock 9
	[[ -d $path/install ]] || copy_installation "$config" "$path/install"
	copy_source "$path/source"

	# Another run may be using the library, so it is not replaced for nothing.
	if [[ ! -f $path/installed || $(checksums "$path/source") != "$(<"$path/installed")" ]]; then
		rm -f "$path/installed"
		build "$config" "$path/source" install DESTDIR="$path/install" with_llvm=no
		checksums "$path/source" >"$path/installed"
	fi
)

# shellcheck disable=SC2034
release_1_0=f1d66efcd39bf3ae07e30b438040a9581518c7e0

has_commit() {
	[[ -e $checkout/.git ]] && git -C "$checkout" cat-file -e "$1^{commit}" 2>/dev/null
}

# sandbox_install_commit PG_CONFIG SANDBOX COMMIT
#
# Makes a sandbox of a commit in the checkout's history.  Today's warnings and
# sanitizers are not for it.
sandbox_install_commit() (
	local config=$1 path=$2
	umask 022
	mkdir -p "$path/source"
	chmod 755 "${path%/*}"
	exec 9>"$path/lock"
	flock 9
	[[ ! -f $path/installed ]] || return 0
	[[ -d $path/install ]] || copy_installation "$config" "$path/install"
	git -C "$checkout" archive "$3" | tar -x -C "$path/source"
	COPT=-O0 build "$config" "$path/source" install DESTDIR="$path/install" with_llvm=no
	touch "$path/installed"
)

# sandbox_enter PG_CONFIG SANDBOX
#
# Puts the sandbox's programs on PATH, and changes to its copy of the checkout.
sandbox_enter() {
	bindir=$2/install$("$1" --bindir)
	pgxs_tests=$2/install$("$1" --pkglibdir)/pgxs/src/test
	export PATH=$bindir:$PATH INITDB_TEMPLATE=$2/template
	export PG_REGRESS=$pgxs_tests/regress/pg_regress
	cd "$2/source" || exit
	(flock 9 && make_template) 9>"$2/lock"
}
