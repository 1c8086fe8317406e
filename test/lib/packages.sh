# shellcheck shell=bash
#
# Installs what a script needs and the machine lacks, on Debian and its kin.
# Elsewhere nothing is installed, and a missing program shows when it is run.

supported_versions=(18 17 16 15)

# For test/t/orms.pl
# shellcheck disable=SC2034
orm_packages=(python3-django python3-alembic python3-sqlalchemy python3-psycopg2 ruby-activerecord ruby-pg)

has_apt() {
	command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

is_installed() {
	[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "only root can do that, and there is no sudo; have root install the packages"
	fi
}

# A mirror that is down matters only if a package then cannot be had.
update_package_lists() {
	[[ -z ${package_lists_updated-} ]] || return 0
	as_root apt-get update -qq || true
	package_lists_updated=yes
}

# need_packages PACKAGE...
need_packages() {
	local package missing=()
	has_apt || return 0
	for package; do
		is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0

	echo "Installing missing packages with apt-get: ${missing[*]}"
	update_package_lists

	# A server package would otherwise create a system cluster, and start it.
	# shellcheck disable=SC2016
	as_root sh -ec '
		setting=/etc/postgresql-common/createcluster.d/global_index.conf
		mkdir -p "${setting%/*}"
		trap "rm -f $setting" EXIT
		trap "exit 130" INT TERM HUP
		echo "create_main_cluster = false" >"$setting"
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			-o DPkg::Lock::Timeout=300 "$@" >/dev/null' sh "${missing[@]}" ||
		die "could not install ${missing[*]}"
}

is_available() {
	[[ $(LC_ALL=C apt-cache policy "^$1\$") == *'Candidate: '[0-9]* ]]
}

# need_prometheus FOLDER
#
# Puts promtool and the SQL exporter on PATH.  Their packages would set up
# services, so they are only unpacked, under the folder.
need_prometheus() {
	local target=$1/prometheus-tools promtool=promtool scratch file
	PATH=$PATH:$target
	has_apt || return 0
	! { command -v promtool && command -v prometheus-sql-exporter; } >/dev/null || return 0

	update_package_lists
	is_available promtool || promtool=prometheus
	echo "Unpacking into $target: $promtool prometheus-sql-exporter"
	scratch=$(temporary_folder)
	(cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" $promtool prometheus-sql-exporter) ||
		die "could not download $promtool and prometheus-sql-exporter"
	for file in "$scratch"/*.deb; do
		dpkg-deb --extract "$file" "$scratch/root"
	done
	install -D -t "$target" "$scratch"/root/usr/bin/{promtool,prometheus-sql-exporter}
	rm -rf "$scratch"
}

# Does this pg_config belong to a supported server that has its headers?
is_usable() {
	command -v "$1" >/dev/null &&
		[[ -x $("$1" --bindir 2>/dev/null)/postgres &&
			-f $("$1" --includedir-server)/postgres.h &&
			" ${supported_versions[*]} " == *" $(major_version "$1") "* ]]
}

# Sets $debian_version to a version that is installed, or else that can be.
choose_debian_version() {
	for debian_version in "${supported_versions[@]}"; do
		! is_installed "postgresql-$debian_version" || return 0
	done
	echo "Found no PostgreSQL 15 to 18; looking for one to install with apt-get."
	update_package_lists
	for debian_version in "${supported_versions[@]}"; do
		! is_available "postgresql-$debian_version" || return 0
	done
	die "this system's packages have no PostgreSQL 15 to 18; install one, and set PG_CONFIG"
}

# need_postgresql [PACKAGE...]
#
# Sees to a compiler, the packages and a server, and points PG_CONFIG at that
# server.  One that the user has chosen is never replaced.
need_postgresql() {
	local packages=(gcc libc6-dev make perl "$@")
	: "${PG_CONFIG:=pg_config}"
	if [[ $PG_CONFIG == pg_config ]] && has_apt && ! is_usable pg_config; then
		choose_debian_version
		PG_CONFIG=/usr/lib/postgresql/$debian_version/bin/pg_config
		packages+=("postgresql-$debian_version" "postgresql-server-dev-$debian_version")
	fi

	# Debian's server headers include Kerberos's without depending on them.
	need_packages "${packages[@]}" libkrb5-dev
	is_usable "$PG_CONFIG" ||
		die "\"$PG_CONFIG\" leads to no server of PostgreSQL 15 to 18 with its headers; set PG_CONFIG"
	export PG_CONFIG
}
