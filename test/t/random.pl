# Sends random statements to random tables with random global indexes, and
# compares every outcome with that of an unpartitioned table with B-trees.
# Meanwhile partitions go in and out of trust, and foreign keys come and go.
#
# GLOBAL_INDEX_STATEMENTS says how many statements to run.  They come in rounds,
# each with a table of its own, and the nth has the seed GLOBAL_INDEX_SEED + n.
# So a failure, which names its round's seed, can be repeated alone.  The test's
# log has every statement.
use strict;
use warnings FATAL => 'all';

use Digest::MD5 qw(md5);
use GlobalIndex::Cluster;
use GlobalIndex::Random::Child;
use GlobalIndex::Random::Schema qw(chance pick);
use GlobalIndex::Random::Statements;
use GlobalIndex::Twin;
use PostgreSQL::Test::Utils;
use Test::More;

my $ROUND_LENGTH = 400;
my $first_seed = $ENV{GLOBAL_INDEX_SEED} // 1;
my $wanted = $ENV{GLOBAL_INDEX_STATEMENTS} // 3000;
my @shards = qw(shard1 shard2 shard3);
my @index_servers = qw(shard3 ix1);
my @repair_points = qw(worker_before_apply compare_entries_read);

my $cluster = GlobalIndex::Cluster->new(
	shards => 0,
	conf => "global_index.test_points = '" . join(', ', map { "$_:wait" } @repair_points) . "'");
$cluster->sql("SELECT add_shard('$_')") for @shards, 'ix1';
my $has_icu = $cluster->has_icu;
my $twin = GlobalIndex::Twin->new($cluster);
my %shard = map { $_ => $twin->connection("regress_shard_$_") } @shards, 'ix1';
$_->do(GlobalIndex::Random::Schema::prerequisites($has_icu))
  for values %shard, map { $twin->connection($_) } qw(postgres twin);

# A duplicate, a missing parent, a restricted one, a row met twice, a locked row.
my $MEANT_ERROR = qr/^error (?:23505|23503|23001|21000|55P03)$/;

# What some statement must have done with success, and to at least one row.
my %SHAPES = (
	upserts => qr/ DO UPDATE /,
	merges => qr/^MERGE /,
	writes_by_join => qr/^(?:UPDATE r .* FROM|DELETE FROM r USING) \(/,
	long_lists => qr/ = ANY /,
	polls => qr/ SKIP LOCKED/,
	children => qr/^INSERT INTO child /);
my @COVERAGE = (qw(distrusted index_servers splits constraints batched_joins 21000 23503 55P03), sort keys %SHAPES);

my ($schema, $statements, $child);
my %seen = map { $_ => 0 } qw(statements explained routed), @COVERAGE;

sub on_coordinator
{
	my ($sql) = @_;
	print "$sql;\n";
	return $twin->sql($sql);
}

sub on_shard
{
	my ($leaf, $sql) = @_;
	print "-- on $leaf->{server}: $sql;\n";
	return $shard{ $leaf->{server} }->do($sql, { pg_direct => 1 });
}

# Returns whether the statement succeeded, on both sides.
sub compare
{
	my ($sql, $twin_sql) = @_;
	print "$sql;\n";
	my ($got, $expected) = $twin->both($sql, $twin_sql);

	$seen{statements}++;
	die "$sql\ngives $got\nbut the twin gives $expected\n" . $twin->errors if $got ne $expected;
	die "$sql\nis invalid\n" . $twin->errors if $got =~ /^error/ && $got !~ $MEANT_ERROR;
	$seen{$_}++ for $got =~ /^error (\w+)/, grep { $got =~ /^[1-9]/ && $sql =~ $SHAPES{$_} } keys %SHAPES;
	return $got !~ /^error/;
}

sub explain_query
{
	my ($sql) = @_;
	my $plan = $twin->sql("EXPLAIN (ANALYZE, TIMING OFF) $sql");

	$seen{explained}++;
	$seen{routed}++ if $plan =~ /Partitions Skipped: [1-9]/;
	$seen{batched_joins}++ if $plan =~ /Global Index Join/;
	$seen{distrusted}++ if $plan =~ /Asked Directly/;
	return;
}

# With literals, or prepared.
sub run
{
	my ($template) = @_;
	my ($sql, @values) = $statements->with_parameters($template);

	return compare($statements->with_literals($template)) if !@values || chance(0.75);

	$twin->both('DEALLOCATE ALL');
	compare("PREPARE p AS $sql");
	return compare('EXECUTE p(' . join(', ', @values) . ')' . ($sql =~ /ORDER BY/ ? ' /* ORDER BY */' : ''));
}

sub run_query
{
	my $template = $statements->query;

	run($template);
	explain_query($statements->with_literals($template)) if chance(0.2);
	return 1;
}

sub run_change
{
	return run($statements->change) if !$child;
	return run(chance(0.25) ? $child->change : $statements->change) && (chance(0.7) || compare('TABLE child'));
}

sub run_one
{
	return chance(0.5) ? run_query() : chance(0.05) ? run($statements->move(int rand 12)) : run_change();
}

sub run_transaction
{
	my $savepoints = 0;

	compare('BEGIN ISOLATION LEVEL ' . pick('READ COMMITTED', 'READ COMMITTED', 'REPEATABLE READ'));
	for (0 .. rand 10)
	{
		compare('SAVEPOINT p' . ++$savepoints) if chance(0.3);
		my $succeeded =
		  $child && chance(0.15) ? compare('SET CONSTRAINTS ALL ' . pick(qw(DEFERRED IMMEDIATE))) : run_one();
		next if $succeeded && chance(0.85);
		last if !$savepoints;
		$savepoints = 1 + int rand $savepoints;
		compare("ROLLBACK TO p$savepoints");
	}
	return compare(chance(0.8) ? 'COMMIT' : 'ROLLBACK');
}

sub run_some
{
	my ($count) = @_;
	chance(0.05) ? run_transaction() : run_one() for 1 .. $count;
	return;
}

sub create_index
{
	my $index = $schema->random_index;

	return if !compare($index->{definition}, $index->{twin_definition});
	$schema->add_index($index);
	$seen{index_servers}++ if $index->{on_servers};
	$seen{constraints}++ if $index->{constraint};
	return 1;
}

sub create_child
{
	$child = chance(0.8) ? GlobalIndex::Random::Child->new($schema) : undef;
	compare($_) or die "$_\nfails\n" for $child ? $child->definition : ();
	return;
}

sub drop_child
{
	compare($_) for $child ? ('TABLE child', 'DROP TABLE child') : ();
	undef $child;
	return;
}

# The worker applies to a new member the records that are still in a shard's log.
sub replace_index
{
	$statements->expect_repairs(1);
	create_index();
	drop_child();
	compare($_->{removal}) for $schema->remove_surplus_index;
	return create_child();
}

sub reindex
{
	$statements->expect_repairs(1);
	return on_coordinator('REINDEX INDEX ' . pick('', 'CONCURRENTLY ') . pick($schema->indexes)->{name});
}

sub split_key
{
	my $index = pick(grep { $_->{index_partitions} } $schema->indexes) // return;
	my $key = $index->{keys}[0];
	my $type = $schema->{types}{ $key->{column} }{name};
	my $ways = 1 + int rand $index->{index_partitions};

	# The key with the most rows, if there are any.
	my $split = on_coordinator(
		"SELECT global_index.split_key('$index->{name}', jsonb_build_array(key), $ways)::text IS NULL
		FROM (SELECT $key->{expression} AS key FROM r GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1) hot");
	$seen{splits}++ if $split ne '' && $ways > 1;
	return;
}

# The rows of a partition, as a condition for the twin.
sub rows_of
{
	my ($leaf) = @_;
	my $ids = $twin->sql("SELECT string_agg(format('(%s, %s)', s, id), ', ') FROM $leaf->{name}");
	return $ids ? "(s, id) IN ($ids)" : 'false';
}

# A command that takes these rows away has to fail until they have no children.
sub remove_children
{
	my ($rows, $command) = @_;

	return if !$child || !$twin->twin_sql('SELECT count(*) ' . $child->of($rows));
	compare($command, 'DO $$ BEGIN RAISE foreign_key_violation; END $$');
	return compare('DELETE ' . $child->of($rows));
}

sub truncate_partition
{
	my $leaf = pick($schema->leaves);
	my $rows = rows_of($leaf);

	remove_children($rows, "TRUNCATE $leaf->{name}");
	$twin->twin_sql("DELETE FROM r WHERE $rows");
	return on_coordinator("TRUNCATE $leaf->{name}");
}

sub detach_and_attach
{
	my $leaf = pick($schema->leaves);
	my $rows = rows_of($leaf);
	my $detach = "ALTER TABLE $leaf->{parent} DETACH PARTITION $leaf->{name}";

	remove_children($rows, $detach);
	on_coordinator($detach);
	$twin->twin_sql(
		"CREATE TABLE aside AS WITH gone AS (DELETE FROM r WHERE $rows RETURNING *) TABLE gone");
	run_query() for 1 .. 5;
	compare("DELETE FROM $leaf->{name} WHERE id % 4 = 0", 'DELETE FROM aside WHERE id % 4 = 0');
	on_coordinator("ALTER TABLE $leaf->{parent} ATTACH PARTITION $leaf->{name} $leaf->{bound}");
	$statements->expect_repairs(1);
	return $twin->twin_sql('INSERT INTO r TABLE aside; DROP TABLE aside');
}

sub foreign_leaf
{
	return pick(grep { $_->{server} } $schema->leaves);
}

sub write_on_shard
{
	return if !$schema->accepts_direct_writes;

	my $leaf = foreign_leaf() // return;
	my $rows = rows_of($leaf);
	my $table = $leaf->{table} // $leaf->{name};
	my $change = pick('DELETE FROM %s', "UPDATE %s SET note = 'direct'", 'UPDATE %s SET id = -id');
	my $which = 'id > 0 AND id % 3 = ' . int rand 3;

	# Under a parent that hashes it, the new id might belong elsewhere.
	$change = 'DELETE FROM %s' if $change =~ /-id/ && $leaf->{parent} ne 'r';
	on_shard($leaf, sprintf($change, $table) . " WHERE $which");
	$twin->twin_sql(sprintf($change, 'r') . " WHERE $which AND $rows");
	return on_coordinator('CALL wait_applied()');
}

# Polls for rows while another transaction has locked a third of them.
sub poll_locked_rows
{
	my $rival = $twin->another;
	my $lock = 'SELECT FROM r WHERE id % 3 = ' . int(rand 3) . pick(' FOR UPDATE', ' FOR SHARE');

	print "-- in another session: BEGIN; $lock;\n";
	$rival->$_("BEGIN; $lock") for qw(sql twin_sql);
	on_coordinator("SET statement_timeout = '${PostgreSQL::Test::Utils::timeout_default}s'");
	run($statements->poll('*', pick('SKIP LOCKED', 'SKIP LOCKED', 'NOWAIT'))) for 1 .. 8;
	$rival->$_('ROLLBACK') for qw(sql twin_sql);
	return on_coordinator('RESET statement_timeout');
}

# Does some damage, and goes on for a while before it may be repaired.
sub with_repairs_held
{
	my ($damage) = @_;

	on_coordinator('CALL wait_ready()');
	on_coordinator("SELECT pg_advisory_lock(hashtext('$_'))") for @repair_points;
	$damage->();

	# No session is promised that async reads show what it did not commit.
	on_coordinator('SET global_index.max_staleness = 0');
	run_some(20);
	on_coordinator('SELECT pg_advisory_unlock_all()');
	$statements->expect_repairs(1);
	on_coordinator('CALL wait_applied()') if grep { $_->{async} } $schema->indexes;
	return on_coordinator('RESET global_index.max_staleness');
}

sub finish_repairs
{
	return if !$statements->expect_repairs(0);
	return on_coordinator('CALL wait_applied()');
}

# Points a partition at a copy of its table that lacks some rows.
sub move_partition
{
	my $leaf = foreign_leaf() // return;
	my $old = $leaf->{table} // $leaf->{name};
	my $action = $leaf->{table} ? 'SET' : 'ADD';

	drop_child();
	$leaf->{table} = "${old}m";
	$twin->twin_sql('DELETE FROM r WHERE id % 5 = 0 AND ' . rows_of($leaf));
	on_shard($leaf,
		"CREATE TABLE $leaf->{table} (LIKE $old INCLUDING ALL);
		INSERT INTO $leaf->{table} SELECT * FROM $old WHERE id % 5 <> 0");
	return with_repairs_held(
		sub {
			on_coordinator(
				"ALTER FOREIGN TABLE $leaf->{name} OPTIONS ($action table_name '$leaf->{table}')");
		});
}

# A commit fails before the shards commit, or after, and leaves keys in doubt.
sub fail_commit
{
	my $has_local = $child || grep { !$_->{server} } $schema->leaves;
	my $point = pick('after_doubt', 'after_prepare', $has_local ? () : 'after_shard_commit');

	compare($_) for 'BEGIN', 'SET CONSTRAINTS ALL IMMEDIATE';
	on_coordinator('SET LOCAL global_index.atomic_commit = off') if $point eq 'after_shard_commit';
	on_coordinator("SET LOCAL global_index.test_points = '$point:error'");
	for (1 .. 6)
	{
		compare('SAVEPOINT p');
		run_change() or compare('ROLLBACK TO p');
	}

	print "COMMIT; -- may fail\n";
	my $outcome = $twin->outcome('COMMIT');
	my $stands = $outcome !~ /^error/ || ($point eq 'after_shard_commit' && $outcome eq 'error P0001');
	return $twin->twin_sql($stands ? 'COMMIT' : 'ROLLBACK');
}

sub change_settings
{
	on_coordinator('ANALYZE r') if chance(0.3);
	on_coordinator('SET plan_cache_mode = ' . pick(qw(auto force_generic_plan)));
	on_coordinator('SET enable_seqscan = ' . pick(qw(on off off)));
	on_coordinator('SET work_mem = ' . pick(64, 4096));
	return;
}

sub create_table
{
	my ($seed) = @_;

	$twin->reconnect;
	$_->do(<<~'SQL') for @{$twin}{qw(actual expected)}, values %shard;
		DO $$
		DECLARE
			drop_it text;
		BEGIN
			DROP TABLE IF EXISTS child, wanted;
			FOR drop_it IN SELECT format('DROP TABLE IF EXISTS %I', relname) FROM pg_class
				WHERE relkind IN ('p', 'r') AND relname ~ '^r($|[0-9])' ORDER BY 1
			LOOP
				EXECUTE drop_it;
			END LOOP;
		END $$
		SQL

	$schema = GlobalIndex::Random::Schema->new(shards => \@shards, index_servers => \@index_servers, number => $seed);
	$statements = GlobalIndex::Random::Statements->new($schema);
	on_shard($_, $schema->table($_->{name})) for grep { $_->{server} } $schema->leaves;
	on_coordinator($_) for $schema->partitioned_table;
	$twin->twin_sql($schema->twin_table);
	return compare($schema->wanted_table);
}

sub run_round
{
	my ($seed) = @_;
	my $end = $seen{statements} + $ROUND_LENGTH;
	my @events = (
		\&replace_index, \&reindex, \&split_key, \&split_key, \&truncate_partition, \&detach_and_attach,
		\&write_on_shard, \&move_partition, (sub { with_repairs_held(\&fail_commit) }) x 2, \&change_settings);

	create_table($seed);
	compare($statements->insert(10)) if chance(0.5);
	1 until create_index();
	create_index() if chance(0.5);
	compare($statements->insert(150));
	create_child();
	change_settings();

	while ($seen{statements} < $end)
	{
		run_some(25);
		finish_repairs();
		pick(@events)->();
	}
	finish_repairs();
	poll_locked_rows();
	compare('SELECT * FROM r');
	drop_child();
	on_coordinator('CALL wait_applied()');
	return $twin->sql('SELECT faults()');
}

# A short run may need a few more rounds to come across everything.
sub is_enough
{
	return $seen{statements} >= $wanted * ((grep { !$seen{$_} } @COVERAGE) ? 3 : 1);
}

for (my $seed = $first_seed; !is_enough(); $seed++)
{
	# Perl's generator starts alike from seeds that are close.
	srand unpack 'N', md5($seed);
	print "-- seed $seed\n";
	is(eval { run_round($seed) } // $@, '', "the round with seed $seed") or last;
}

note join ', ', map { "$_: $seen{$_}" } sort keys %seen;
cmp_ok($seen{routed}, '>=', 0.5 * $seen{explained}, 'most queries skip a partition');
cmp_ok($seen{$_}, '>', 0, "the rounds included $_") for @COVERAGE;

done_testing();
