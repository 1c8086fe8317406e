# Sessions upsert the same few keys at once, and never retry.  All succeed, and
# no increment is lost.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my ($clients, $transactions) = (4, 40);
my $cluster = GlobalIndex::Cluster->new(shards => 0);
$cluster->sql("SELECT add_shard('shard1'), add_shard('shard2'), add_shard('shard3'), add_shard('ix')");

# New keys keep coming, so that insertions race too.  Each turn adds 4.
my $script = PostgreSQL::Test::Utils::tempdir() . '/upserts';
append_to_file($script, <<~'SQL');
	SELECT nextval('turns') AS turn \gset
	\set s random(1, 3)
	\set key :turn / 16
	INSERT INTO t VALUES (:s, 10 * :turn, 'one' || :key, 1)
		ON CONFLICT (k) DO UPDATE SET n = t.n + 1, s = excluded.s;
	INSERT INTO t SELECT (i + :s) % 3 + 1, 10 * :turn + i, 'many' || :key + i, 1 FROM generate_series(1, 3) i
		ON CONFLICT (k) DO UPDATE SET n = t.n + 1;
	SQL

for my $case ([ 'local', '' ], [ 'mixed', '' ], [ 'foreign', "WITH (servers = 'ix', index_partitions = 2)" ])
{
	my ($layout, $options) = @$case;

	$cluster->make_t($layout);
	$cluster->sql("DELETE FROM t; DROP SEQUENCE IF EXISTS turns; CREATE SEQUENCE turns");
	$cluster->sql("CREATE UNIQUE INDEX g ON t USING global (k) INCLUDE (n) $options");
	$cluster->wait_ready;
	command_like(
		[ 'pgbench', '--no-vacuum', "--client=$clients", "--transactions=$transactions", "--file=$script",
			$cluster->coordinator->connstr('postgres') ],
		qr/failed transactions: 0 /,
		"all succeed: $layout $options");
	is($cluster->sql('SELECT sum(n), count(*) = count(DISTINCT k) FROM t'),
		4 * $clients * $transactions . '|t', 'none is lost');
	is($cluster->faults, '', 'the entries are right');
}

done_testing();
