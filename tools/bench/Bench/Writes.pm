# The sections that measure what an index costs a writer.
package Bench::Writes;

use strict;
use warnings FATAL => 'all';

use Bench::Rounds qw(compare_clients compare_tasks percentile start_warm);
use List::Util qw(max min pairs sum);
use Time::HiRes qw(sleep time);

# What the table "indexed" has in turn, besides its primary keys on the shards
my %indexes = (
	one => ['UNIQUE INDEX first ON indexed USING global (vin)'],
	three => [
		'UNIQUE INDEX first ON indexed USING global (vin)',
		'INDEX second ON indexed USING global (make, model, price)',
		'INDEX third ON indexed USING global (price)' ],
	async => ["INDEX first ON indexed USING global (vin) WITH (mode = 'async')"],
	served => ["UNIQUE INDEX first ON indexed USING global (vin) WITH (servers = 'ix0, ix1')"],
	triggered => []);

# What users do without a global index
my $trigger = <<~'SQL';
	CREATE FUNCTION keep_lookup_table() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF (OLD.vin, OLD.dealer_id, OLD.id) IS DISTINCT FROM (NEW.vin, NEW.dealer_id, NEW.id) THEN
			IF TG_OP <> 'INSERT' THEN
				DELETE FROM triggered_by_vin WHERE vin = OLD.vin;
			END IF;
			IF TG_OP <> 'DELETE' THEN
				INSERT INTO triggered_by_vin VALUES (NEW.vin, NEW.dealer_id, NEW.id);
			END IF;
		END IF;
		RETURN NULL;
	END $$;
	CREATE TRIGGER keep_lookup_table AFTER INSERT OR UPDATE OR DELETE ON triggered
		FOR EACH ROW EXECUTE FUNCTION keep_lookup_table();
	SQL

# A write to any table of a shard costs more while another table there has an
# index, so the baselines are in databases that have none.
sub _make_tables
{
	my ($db, @tables) = @_;

	$db->make_sharded($_, prefix => $_ eq 'indexed' ? 'shard' : 'plain') for @tables;
	return unless grep { $_ eq 'triggered' } @tables;
	$db->make_lookup_table('triggered');
	$db->run($trigger);
	return;
}

# Leaves only one kind's indexes, so that the worker has no others to follow.
sub _use_indexes
{
	my ($db, $kind) = @_;

	$db->run(
		'CALL need_index_servers()',
		'DROP INDEX IF EXISTS first, second, third',
		q{CALL wait_until('NOT EXISTS (TABLE global_index.leftover)')},
		map { "CREATE $_" } @{ $indexes{$kind} });
	$db->settle;
	return;
}

sub _insert
{
	my ($table) = @_;
	return <<~"SCRIPT";
		\\set price random(2000, 67535)
		\\set model random(100, 124)
		INSERT INTO $table VALUES (:new_dealer, :new_id, ':new_vin', 'Kia', ':model', :price,
			'petrol', 'active', 'One owner, full service history, new tyres');
		SCRIPT
}

sub update
{
	my ($table, $column) = @_;
	return "UPDATE $table SET $column = ':new_vin' WHERE dealer_id = :dealer AND id = :id;\n";
}

sub single_rows
{
	my ($db, $report) = @_;
	my @works = (
		[ 'insert one row', \&_insert,
			{ one => 1.4, three => 1.6, async => 1.15, served => 2.2, triggered => undef } ],
		[ 'update another column', sub { update(shift, 'description') }, { one => 1.1, triggered => undef } ],
		[ 'update the key', sub { update(shift, 'vin') }, { one => 1.7, triggered => undef } ]);
	my @kinds = (
		one => '`sync` unique index',
		three => 'three `sync` indexes',
		async => '`async` index',
		served => 'index servers',
		triggered => 'lookup table');

	_make_tables($db, qw(bare indexed triggered));
	for my $pair (pairs @kinds)
	{
		my ($kind, $label) = @$pair;

		# A round is as long as the worker's interval, and so pays for one pass.
		my $compare = sub {
			my ($script, %options) = @_;
			my $result = compare_clients(
				$db, { warm => 1.5, rounds => 9, seconds => 0.5, rest => 0.15, %options },
				bare => $script->('bare'),
				kind => $script->($kind eq 'triggered' ? $kind : 'indexed'));
			return @$result{qw(kind bare)};
		};

		_use_indexes($db, $kind);
		for my $work (grep { exists $_->[2]{$kind} } @works)
		{
			my ($name, $script, $targets) = @$work;
			my ($result, $bare) = $compare->($script, $script == \&_insert ? (rounds => 25) : ());

			$report->ratio([ "$name, $label", $result->{latency} ], [ 'no index', $bare->{latency} ],
				$targets->{$kind});
		}
		next if $kind eq 'three' || $kind eq 'served';

		my ($result, $bare) = $compare->(\&_insert, clients => 8, rounds => 3, seconds => 1.2);
		$report->load('insert, no index (baseline)', $bare, $bare) if $kind eq 'one';
		$report->load("insert, $label", $result, $bare);
	}
	return;
}

sub bulk
{
	my ($db, $report) = @_;
	my $count = min(100_000, $db->rows);
	my $next_id = $db->rows;
	my $insert = sub {
		my ($table) = @_;
		$next_id += $count;
		return $db->timed("INSERT INTO $table " . $db->listings($next_id - $count, $next_id));
	};

	_make_tables($db, qw(bare indexed triggered));
	_use_indexes($db, 'one');
	my $seconds = compare_tasks(3, bare => sub { $insert->('bare') }, one => sub { $insert->('indexed') });
	my $work = 'insert ' . $db->value("SELECT to_char($count, 'FM999,999')") . ' rows';

	$report->ratio([ "$work, `sync` unique index", $seconds->{one} ], [ 'no index', $seconds->{bare} ], 5);

	# This one is too slow to repeat.
	$report->ratio([ "$work, lookup table", $insert->('triggered') ], [ 'no index', $seconds->{bare} ]);
	return;
}

# The watermark's age is the most that any commit can have waited.
sub lag
{
	my ($db, $report) = @_;
	my @lags;

	_make_tables($db, 'indexed');
	_use_indexes($db, 'async');
	my $client = start_warm($db, script => _insert('indexed'), clients => 8);
	my $end = time + 10 * $db->pace;

	$client->resume;
	while (time < $end)
	{
		sleep 0.02;
		push @lags, $db->value(
			"SELECT extract(epoch FROM clock_timestamp() - global_index.watermark('first'))");
	}
	$client->finish;
	$report->figure('`async` lag under 8 writers, 99th percentile', percentile(0.99, @lags), ' s', 0.5);
	return;
}

# Every new listing has one make, and the index is hashed by make.
sub hot_key
{
	my ($db, $report) = @_;
	my $writes = 'SELECT writes FROM global_index.index_partitions ORDER BY index_partition';
	my $busiest_share = sub {
		my @before = $db->column($writes);
		my $client = start_warm($db, script => _insert('hot'));

		$client->warm_up(2 * $db->pace);
		$client->finish;
		my @added = map { $_ - shift @before } $db->column($writes);
		return 100 * max(@added) / sum(@added);
	};

	$db->make_sharded('hot', rows => $db->rows / 10);
	$db->run('CALL need_index_servers()', <<~'SQL');
		CREATE INDEX hot_make ON hot USING global (make)
			WITH (servers = 'ix0, ix1', index_partitions = 4)
		SQL
	$db->settle;
	$report->figure("a hot key's writes on the busiest of 4 index partitions", $busiest_share->(), '%');
	$db->run(q{SELECT global_index.split_key('hot_make', '["Kia"]', 4)}, 'CALL wait_ready()');
	$report->figure('the same after a split 4 ways', $busiest_share->(), '%');
	return;
}

1;
