# Runs pg_upgrade on a coordinator.
package GlobalIndex::PgUpgrade;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use GlobalIndex::Node;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(upgrade_target pg_upgrade_ok);

# Returns a stopped node that a running one can be upgraded to.
sub upgrade_target
{
	my ($old) = @_;
	my $new = GlobalIndex::Node->new('new');

	# Both have to agree about checksums, and the default differs between versions.
	$new->init(
		$new->pg_version >= 18 && $old->pg_version < 18 ? (extra => ['--no-data-checksums']) : ());

	# Recent minor releases keep an option on every column of every table, which a
	# newer major version refuses if its minor release came out before them.
	my $attver = q{attoptions::text ~ '^\{pg_attver=\d+\}$'};

	$new->start;
	$old->sql("UPDATE pg_attribute SET attoptions = NULL WHERE $attver")
	  if !$new->sql("CREATE TEMP TABLE probe (a int); SELECT count(*) FROM pg_attribute WHERE $attver");
	$new->stop;
	return $new;
}

# Both nodes must be stopped.  The new one needs no preloading for this.
sub pg_upgrade_ok
{
	my ($old, $new) = @_;

	# pg_upgrade leaves files in the current folder.
	chdir PostgreSQL::Test::Utils::tempdir or die "could not change the folder: $!";
	$new->command_ok(
		[
			'pg_upgrade', '--no-sync',
			'--old-bindir' => $old->config_data('--bindir'),
			'--new-bindir' => $new->config_data('--bindir'),
			'--old-datadir' => $old->data_dir,
			'--new-datadir' => $new->data_dir,
			'--old-port' => $old->port,
			'--new-port' => $new->port,
			'--socketdir' => $new->host
		],
		sprintf('pg_upgrade from %s to %s', $old->pg_version, $new->pg_version));

	# Its logs remain only after a failure.
	diag slurp_file($_) =~ /^(pg_restore: error.*)/ms
	  for glob $new->data_dir . '/pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log';
	chdir $PostgreSQL::Test::Utils::tmp_check or die "could not change the folder: $!";
	return;
}

1;
