# shellcheck shell=bash
#
# Builds a server with --enable-cassert from Debian's source package.  No binary
# distribution has one, and only there do the extension's assertions count too.

# Where the servers that no package provides are kept between runs.
kept_servers=/opt
((EUID == 0)) || kept_servers=${XDG_CACHE_HOME:-${HOME-}/.cache}/global_index
kept_servers=${GLOBAL_INDEX_SERVERS:-$kept_servers}

cassert_packages=(gcc libc6-dev make perl bison flex bzip2 libicu-dev pkg-config)

# fetch_source PACKAGE
#
# Downloads the upstream archive of a source package into the current folder.
# apt gets a copy of the machine's sources with deb-src for deb, and a folder of
# its own for their lists, so its configuration stays as it is.
fetch_source() {
	local apt=$PWD/apt private file list parts
	eval "$(apt-config shell list Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
	mkdir -p "$apt"/{sources,lists/partial,cache}
	for file in "$list" "$parts"/*.{list,sources}; do
		[[ ! -f $file ]] ||
			sed -E '/^deb-src/d; s/^deb\s/deb-src /; s/^Types:.*/Types: deb-src/' "$file" \
				>"$apt/sources/${file##*/}"
	done
	private=(-qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$apt/sources"
		-o Dir::State::Lists="$apt/lists" -o Dir::Cache="$apt/cache" -o APT::Sandbox::User="$(id -un)")

	# Some of the sources may offer binary packages only.
	apt-get "${private[@]}" update || true
	apt-get "${private[@]}" source --download-only --tar-only "$1"
}

# build_cassert_server VERSION PREFIX
#
# Debian's patches are left out: they move the installation to Debian's folders.
# Optimizing would add more to the build than it saves in the tests.
build_cassert_server() (
	local scratch
	umask 022
	scratch=$(temporary_folder)
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch" || exit
	fetch_source "postgresql-$1"
	tar -xf postgresql-*.orig.tar.* --strip-components=1
	unset COPT MAKEFLAGS MAKELEVEL PG_CONFIG
	if ! {
		./configure --prefix="$2" --enable-cassert --with-icu --without-readline --without-zlib CFLAGS='-O0 -g1' &&
			nice make -s -j"$(nproc)" install-world-bin DESTDIR="$scratch/root"
	} >build.log 2>&1; then
		tail -n 30 build.log >&2
		die "could not build PostgreSQL $1"
	fi

	# A build that was cut short must not pass for a whole one.
	mkdir -p "${2%/*}"
	rm -rf "$2" "$2.new"
	mv "$scratch/root$2" "$2.new"
	mv "$2.new" "$2"
)

# Points PG_CONFIG at such a server, which is built if it is not there yet.
need_cassert_server() {
	local prefix debian_version
	has_apt || die "a server with assertions is built only on Debian and its kin; build one, and set PG_CONFIG"
	choose_debian_version
	prefix=$kept_servers/pg$debian_version-cassert
	if ! is_usable "$prefix/bin/pg_config"; then
		need_packages "${cassert_packages[@]}"
		echo "Building PostgreSQL $debian_version with assertions into $prefix"
		build_cassert_server "$debian_version" "$prefix"
	fi
	export PG_CONFIG=$prefix/bin/pg_config
}
