# The sections that compare local partitions with one table.
package Bench::Local;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use Bench::Reads;
use Bench::Rounds qw(compare_clients compare_tasks);
use Bench::Writes;

# Makes "whole" and "parted", with the same rows, the same primary key, and a
# unique index on a column.  No partition has a B-tree on that.
sub _make_tables
{
	my ($db, $rows, $column) = @_;
	my $columns = $db->value('SELECT listing_columns()');
	my $listings = $db->listings(0, $rows);
	my $fill = sub {
		my ($table, $method) = @_;
		return [
			"SET maintenance_work_mem = '1GB'",
			"INSERT INTO $table $listings",
			"ALTER TABLE $table ADD PRIMARY KEY (dealer_id, id)",
			"VACUUM ANALYZE $table",
			"CREATE UNIQUE INDEX ON $table USING $method ($column)" ];
	};

	$db->run(
		"CREATE TABLE whole ($columns)",
		"CREATE TABLE parted ($columns) PARTITION BY HASH (dealer_id)",
		map { "CREATE TABLE parted$_ PARTITION OF parted FOR VALUES WITH (MODULUS 64, REMAINDER $_)" } 0 .. 63);
	$db->run_together($fill->('whole', 'btree'), $fill->('parted', 'global'));
	$db->settle;
	return;
}

# $script is a function from a table's name to the work on it.
sub _compare
{
	my ($db, $report, $rows, $label, $script, $target) = @_;
	my $result = compare_clients($db, { rows => $rows, rounds => 19 }, map { $_ => $script->($_) } qw(whole parted));

	$report->ratio([ $label, $result->{parted}{latency} ], [ 'one table', $result->{whole}{latency} ], $target);
	return;
}

sub _single_rows
{
	my ($db, $report, $rows) = @_;
	my $size = Bench::Database::with_commas($rows) . ' rows';

	$db->once(local => sub { _make_tables($db, $rows, 'vin') });
	_compare($db, $report, $rows, @$_)
	  for [ "lookup by unique key, $size", \&Bench::Reads::by_vin, 1.3 ],
	  [ "`UPDATE` by unique key, $size", \&Bench::Writes::update_by_vin, 2 ],
	  [ "insert one row, $size", \&Bench::Writes::insert, 1.5 ];
	return;
}

sub single_rows
{
	my ($db, $report) = @_;
	return _single_rows($db, $report, $db->rows);
}

sub large
{
	my ($db, $report) = @_;
	return _single_rows($db, $report, 10 * $db->rows);
}

# The proposed row is seldom for the partition that has its key.
sub _upsert
{
	my ($table, $vin) = @_;
	return Bench::Writes::insert($table, vin => $vin, clause => 'ON CONFLICT (vin) DO UPDATE SET price = excluded.price');
}

sub as_key
{
	my ($db, $report) = @_;

	$db->once(local => sub { _make_tables($db, $db->rows, 'vin') });
	_compare($db, $report, $db->rows, 'upsert of a key that exists', sub { _upsert(shift, ':vin') }, 2);
	_compare($db, $report, $db->rows, 'upsert of a new key', sub { _upsert(shift, ':new_vin') }, 2);

	$db->run("CREATE TABLE ${_}_offer (vin text REFERENCES $_ (vin), amount int)") for qw(whole parted);
	_compare($db, $report, $db->rows, 'insert a row with a foreign key to the table',
		sub { my ($table) = @_; "INSERT INTO ${table}_offer VALUES (':vin', :dealer);\n" }, 1.5);
	return;
}

sub _wal_of
{
	my ($db, $statement) = @_;
	my $before = $db->value('SELECT pg_current_wal_insert_lsn()');

	$db->run($statement);
	return $db->value("SELECT pg_current_wal_insert_lsn() - '$before'");
}

# The WAL of an index is what an insert writes beyond that with no index.  Every
# page has been written since the last checkpoint, so there are few page images.
sub space
{
	my ($db, $report) = @_;
	my $rows = int($db->rows / 5);
	my $more = int($rows / 4);
	my (%wal, @sizes);

	_make_tables($db, 0, 'vin');
	for my $table (qw(parted whole))
	{
		my $index = "${table}_vin_idx";
		my $method = $table eq 'parted' ? 'global' : 'btree';

		$db->run("DROP INDEX $index", "INSERT INTO $table " . $db->listings(0, $rows - $more));
		$wal{$table} = -_wal_of($db, "INSERT INTO $table " . $db->listings($rows - $more, $rows));
		$db->run("CREATE UNIQUE INDEX $index ON $table USING $method (vin)");
		$wal{$table} += _wal_of($db, "INSERT INTO $table " . $db->listings($rows, $rows + $more));
	}
	@sizes = map { $db->value($_) / ($rows + $more) } 'SELECT size_bytes FROM global_index.indexes',
	  q{SELECT pg_relation_size('whole_vin_idx')};
	$report->size('unique index on `vin`, after growing by a quarter', @sizes);
	$report->size('WAL for a new row in that index', map { $wal{$_} / $more } qw(parted whole));
	return;
}

# A B-tree is at its fastest with ascending keys, so both orders are measured.
sub copy
{
	my ($db, $report) = @_;
	my $file = $db->folder . '/listings.copy';
	my $copy = sub {
		my ($table) = @_;
		$db->run('TRUNCATE whole, parted');
		$db->settle;
		return $db->timed("COPY $table FROM '$file'");
	};

	$db->run('COPY (' . $db->listings(0, $db->rows) . " ORDER BY id) TO '$file'");
	for my $key ([ scattered => 'vin' ], [ ascending => 'id' ])
	{
		my ($order, $column) = @$key;

		$db->run('DROP TABLE IF EXISTS whole, parted');
		_make_tables($db, 0, $column);
		my $seconds = compare_tasks(3, whole => sub { $copy->('whole') }, parted => sub { $copy->('parted') });

		$report->ratio([ '`COPY` of ' . Bench::Database::with_commas($db->rows) . " rows, $order keys", $seconds->{parted} ],
			[ 'one table', $seconds->{whole} ], 2);
	}
	unlink $file;
	return;
}

1;
