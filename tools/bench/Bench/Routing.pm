# The sections that show whether a statement on shards costs what its rows cost.
# No shard has a B-tree on an indexed key.
package Bench::Routing;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use Bench::Reads;
use Bench::Rounds qw(compare_clients start_warm);
use Bench::Writes;
use POSIX qw(ceil);
use Time::HiRes qw(sleep);

sub by_row_key
{
	my ($db, $report) = @_;

	Bench::Reads::make_listing($db);
	$db->run(
		'CREATE TABLE wanted AS SELECT (row_number() OVER (ORDER BY hashint8(id)) - 1) / 100 AS list, vin FROM ('
		  . $db->listings(0, $db->rows) . ') listing (dealer_id, id, vin) ORDER BY 1 LIMIT 2000',
		'CREATE INDEX ON wanted (list)',
		'ANALYZE wanted, listing');
	$db->settle;

	my $result = compare_clients(
		$db, { rounds => 19 },
		one => Bench::Reads::by_vin('listing'),
		join => "\\set list random(0, 19)\nSELECT listing.* FROM wanted JOIN listing USING (vin) WHERE list = :list;\n");
	$report->ratio([ 'join of 100 keys', $result->{join}{latency} ], [ 'one lookup', $result->{one}{latency} ], 15);

	$result = compare_clients(
		$db, { rounds => 19 },
		key => Bench::Writes::update('listing', 'description'),
		vin => Bench::Writes::update_by_vin('listing'));
	$report->ratio([ '`UPDATE` by unique key', $result->{vin}{latency} ],
		[ 'by shard key', $result->{key}{latency} ], 1.1);
	return;
}

# The percentage of reads that bypass the index or ask a partition directly.
# $read makes one of them, and nobody else reads through the index.
sub _share_falling_back
{
	my ($db, $count, $read) = @_;
	my $counters = sub {
		$db->handle->selectrow_array(
			q{SELECT routed_reads, fallbacks FROM global_index.indexes WHERE index_name = 'listing_price'});
	};
	my @before = $counters->();
	my $fallen = 0;

	for my $turn (1 .. $count)
	{
		$read->($turn);
		my @after = $counters->();

		$fallen++ if $after[0] == $before[0] || $after[1] > $before[1];
		@before = @after;
	}
	return 100 * $fallen / $count;
}

# The writers' prices are above all that the reader asks for.
sub fallbacks
{
	my ($db, $report) = @_;
	my $count = ceil(200 * $db->pace);
	my $range = sub {
		my $low = 2000 + int rand 20_000;
		$db->run("SELECT * FROM listing WHERE price BETWEEN $low AND " . ($low + ceil(1e6 / $db->rows)));
	};
	my $top = sub {
		$db->run('SELECT * FROM listing WHERE price >= ' . (2000 + int rand 20_000) . ' ORDER BY price LIMIT 10');
	};
	my $either = sub { my ($turn) = @_; $turn % 2 ? $range->() : $top->() };
	my $late = sub {
		my ($turn) = @_;
		$db->run('BEGIN', 'SELECT 1');
		sleep 0.05;
		$either->($turn);
		$db->run('COMMIT');
	};

	$db->make_sharded('listing');
	$db->run('CREATE INDEX listing_price ON listing USING global (price)');
	$db->settle;
	my $writers = start_warm($db, script => Bench::Writes::insert('listing', lowest_price => 30_000), clients => 8);

	$writers->resume;
	$report->figure('range and top-N reads that fall back, under 8 writers of other keys',
		_share_falling_back($db, 2 * $count, $either), '%', 1);
	$report->figure('the same in a transaction that is 50 ms old',
		_share_falling_back($db, ceil($count / 2), $late), '%', 1);
	$writers->finish;
	return;
}

sub large_delete
{
	my ($db, $report) = @_;
	my $for_each_row = sub {
		my ($rows) = @_;

		$db->make_sharded('listing', rows => $rows);
		$db->run('CREATE UNIQUE INDEX ON listing USING global (vin)', 'DELETE FROM listing WHERE id < 0');
		$db->settle;
		return $db->timed('DELETE FROM listing') / $rows;
	};
	my ($few, $many) = (int($db->rows / 5), 2 * $db->rows);
	my $baseline = [ 'of ' . Bench::Database::with_commas($few) . ' rows', $for_each_row->($few) ];

	$db->drop_tables;
	$report->ratio([ '`DELETE` of ' . Bench::Database::with_commas($many) . ' rows, for each row', $for_each_row->($many) ],
		$baseline, 1.5);
	return;
}

1;
