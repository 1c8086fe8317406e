# The long sections, which show that time, memory and disk stay bounded.
package Bench::Limits;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use Bench::Operations;
use Bench::Reads;
use Bench::Rounds qw(compare_clients start_warm);
use Bench::Writes;
use DBD::Pg qw(:async);
use List::Util qw(max);
use Time::HiRes qw(sleep);

sub large
{
	my ($db, $report) = @_;
	my $rows = 10 * $db->rows;
	my $usual = Bench::Operations::time_build($db, $db->rows, 3);

	$db->drop_tables;
	my $large = Bench::Operations::time_build($db, $rows, 1);
	my $btree = [ 'building a B-tree', $large->{btree} ];
	my $result = compare_clients(
		$db, { rows => $rows, rounds => 31 },
		key => Bench::Reads::by_shard_key('listing'),
		vin => Bench::Reads::by_vin('listing'));

	$report->ratio([ 'lookup by unique key, 10 times the rows', $result->{vin}{latency} ],
		[ 'by shard key', $result->{key}{latency} ], 0.6);
	$report->ratio([ 'build, 10 times the rows', $large->{build} ], $btree, 4);
	$report->ratio([ '`verify`, 10 times the rows', $large->{verify} ], $btree, 4);

	# The target is how n log n grows.
	$report->figure('growth of the build time for 10 times the rows',
		$large->{build} / $usual->{build}, ' times', sprintf '%.1f', 10 * log($rows) / log($db->rows));
	$report->figure('the same for a B-tree', $large->{btree} / $usual->{btree}, ' times');
	return;
}

# The most private memory, in MB, that a new backend holds during a statement.
sub _peak_memory
{
	my ($db, $statement) = @_;
	my $peak = 0;

	$db->reconnect;
	my $status = '/proc/' . $db->value('SELECT pg_backend_pid()') . '/status';

	$db->handle->do($statement, { pg_async => PG_ASYNC });
	do
	{
		sleep 0.005;
		$peak = max($peak, map { /^RssAnon:\s*(\d+)/ } Bench::Database::lines_of($status));
	} until $db->handle->pg_ready;
	$db->handle->pg_result;
	return $peak / 1024;
}

sub memory
{
	my ($db, $report) = @_;
	my $rows = 5 * $db->rows;
	my $file = $db->folder . '/listings.copy';
	my $measure = sub {
		my ($work, $setting, $statement) = @_;
		my $allowed = 128 + $db->value("SELECT pg_size_bytes(current_setting('$setting')) >> 20");

		$report->figure("memory for $work, 5 times the rows", _peak_memory($db, $statement), ' MB', $allowed);
	};

	$db->make_sharded('listing', rows => $rows);
	$db->run('COPY (' . $db->listings(0, $rows) . " ORDER BY dealer_id) TO '$file'");
	$db->settle;
	$measure->('a build', 'maintenance_work_mem',
		'CREATE UNIQUE INDEX listing_vin ON listing USING global (vin)');
	$measure->('`verify`', 'maintenance_work_mem', "SELECT count(*) FROM global_index.verify('listing_vin')");
	$measure->('`DELETE`', 'work_mem', 'DELETE FROM listing');
	$measure->('`COPY`', 'work_mem', "COPY listing FROM '$file'");
	unlink $file;
	return;
}

# What grows without bound is twice as large at the end as half way.
sub churn
{
	my ($db, $report) = @_;
	my %sizes = (
		'the entries' => 'SELECT size_bytes FROM global_index.indexes',
		"the shards' logs" => <<~'SQL');
			SELECT sum(size::bigint)
			FROM shards, ask_shard(name, $$
				SELECT pg_total_relation_size(oid) FROM pg_class
				WHERE relkind = 'r' AND starts_with(relnamespace::regnamespace::text, 'global_index_shard')$$) size
			SQL
	my %samples;

	$db->make_sharded('listing');
	$db->run('CREATE UNIQUE INDEX ON listing USING global (vin)');
	$db->settle;
	my $client = start_warm($db, script => Bench::Writes::update('listing', 'vin'), clients => 4);

	for (1 .. 10)
	{
		$client->warm_up(60 * $db->pace);
		push @{ $samples{$_} }, $db->value($sizes{$_}) / 1024**2 for keys %sizes;
	}
	$client->finish;

	for my $what (sort keys %sizes)
	{
		$report->figure(sprintf('largest size of %s, updates up to minute %g', $what, $_ * $db->pace),
			max(@{ $samples{$what} }[ 0 .. $_ - 1 ]), ' MB')
		  for 1, 5, 10;
	}
	return;
}

1;
