# A copy of the coordinator's files has the owner's catalog and entries, and
# must still do no harm.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Specimen qw(specimen states);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = specimen();
my $owner = $cluster->coordinator;
my $clone = GlobalIndex::Node->new('clone');
my $is_passive = q{SELECT count(*) = 6 FROM global_index.watermarks WHERE state = 'passive'};

sub lapse_leases
{
	$_->sql(<<'SQL') for $cluster->shards;
SELECT setval(oid, 1) FROM pg_class WHERE relname = 'lease' AND relkind = 'S'
SQL
}

sub sql_in
{
	my ($database, $sql) = @_;
	return $owner->safe_psql($database, $sql);
}

# A template has no worker while it is copied, so its leases may well lapse.
sql_in(template1 => 'CREATE DATABASE copy TEMPLATE postgres');
sql_in(template1 => 'ALTER DATABASE postgres ALLOW_CONNECTIONS false');
$owner->stop;
lapse_leases();
$owner->start;
ok($owner->poll_query_until('copy', $is_passive), 'a database made from a template is passive');
sql_in(template1 => 'DROP DATABASE copy; ALTER DATABASE postgres ALLOW_CONNECTIONS true');
$cluster->wait_applied;

$owner->backup('base');
$clone->init_from_backup($owner, 'base');

# The clone's entries lack this row, and the logs will not have it either.
$owner->sql(q{SELECT same($$INSERT INTO t VALUES (2, 4, 'dog')$$),
					 same($$UPDATE r SET issuer = 'i7' WHERE id = 50$$)});
$cluster->wait_applied;

$clone->start;
is($clone->sql(q{SELECT id FROM t WHERE k = 'dog'}), 4, 'a clone is right from the start');
isnt($clone->outcome(q{INSERT INTO t VALUES (3, 5, 'dog')}), '', 'and lets no duplicate in');
$clone->wait_until($is_passive);
is(states($clone, 'l_mood'), 'l1 ready, l20 ready, l21 ready', 'only its shards are passive');

my (undef, undef, $error) = $clone->psql('postgres', q{INSERT INTO t VALUES (3, 5, 'eel')});
like($error, qr/ERROR: .*HINT: .*take_over/s, 'a write that needs a unique check is refused');

# The clone's unchecked writes are direct writes to the owner.
$clone->sql(q{UPDATE t SET n = 21 WHERE k = 'bee'; DELETE FROM t WHERE k = 'dog'});
$cluster->shard(3)->sql(q{INSERT INTO t VALUES (3, 6, 'fox')});
$cluster->wait_applied;
is($cluster->contacted(q{SELECT * FROM t WHERE k = 'fox'}), '{shard3}', 'the owner still routes');
is($cluster->faults, '', 'and misses no change');

# The entries of a partition that the clone gives up are still the owner's.
$clone->sql('ALTER TABLE r DETACH PARTITION r3');
$clone->wait_until(q{SELECT NOT EXISTS (SELECT FROM global_index.member WHERE state = 'x')});
is($cluster->faults, '', 'a clone removes no entry from an index server');

# The two have the same OIDs and store numbers, so their leftovers look alike.
$clone->sql(<<'SQL');
DROP INDEX r_issuer;
SELECT global_index.cleanup('shard2'), global_index.cleanup('shard3');
SQL
$owner->sql(q{SELECT same($$UPDATE r SET issuer = 'i7' WHERE id = 51$$)});
$cluster->wait_applied;
is($owner->sql('SELECT max(owner_epoch) FROM global_index.watermarks'),
	1, 'a drop on the clone costs the owner no rebuild');
is($cluster->faults, '', 'and no entry');

$clone->sql(q{SELECT global_index.take_over('g')});
isnt($owner->outcome(q{INSERT INTO t VALUES (2, 7, 'gnu')}), '', 'take_over fences the owner');
$cluster->set_coordinator($clone);
$cluster->wait_applied;
is($clone->outcome(q{INSERT INTO t VALUES (2, 7, 'fox')}), 'error 23505', 'the clone checks keys');
is($clone->outcome(q{INSERT INTO t VALUES (2, 7, 'gnu')}), '', 'and writes');
is($cluster->faults, '', 'with no faults');

$owner->wait_until(q{SELECT count(*) = 4 FROM global_index.watermarks WHERE state = 'passive'});
is($owner->sql(q{SELECT id FROM t WHERE k = 'gnu'}), 7, 'the old owner still reads correctly');
is(states($owner, 'r_issuer'), 'r2 ready, r3 ready', 'and keeps its other table');

# One that is put out while it is down stays out, even if the lease has lapsed.
$clone->stop;
$owner->sql(q{SELECT global_index.take_over('g')});
$owner->stop;
lapse_leases();
$clone->start;
ok( $clone->wait_until(
		q{SELECT state = 'passive' FROM global_index.indexes WHERE index_name = 'g'}),
	'a fenced coordinator does not take the shards back');
is($clone->outcome(q{INSERT INTO t VALUES (2, 8, 'hen')}), 'error 55000', 'and cannot write');

done_testing();
