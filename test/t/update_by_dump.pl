# A dump that release 1.0 has made is restored with today's code, which then
# takes over the shards as 1.0 left them.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Release;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Release->new($ENV{GLOBAL_INDEX_RELEASE_BINDIR});
my $old = $cluster->coordinator;
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';

$cluster->stop_with_backlog(
	sub { $old->command_ok([ qw(pg_dump --no-sync), "--file=$dump", 'postgres' ], '1.0 is dumped') });

my $remove_old_entries = $cluster->entry_remover;
my $new = $cluster->set_coordinator(GlobalIndex::Node->new('new'));

$new->init->configure("shared_preload_libraries = 'global_index'", "search_path = 'public, regress'")->start;
$new->sql('CREATE ROLE alice LOGIN');
$new->command_ok([ qw(psql -Xq -v ON_ERROR_STOP=1), "--file=$dump", 'postgres' ], 'the dump is restored');
isnt($cluster->version, '1.0', 'with the current version');
$cluster->answers_ok('a passive copy reads right');

is($cluster->outcome("SELECT global_index.take_over('${_}_k')"), '', "table $_ is taken over") for qw(m f r o v w);
$cluster->whole_ok;
is($cluster->indexes_with('accept'), '', 'the indexes have the default for direct writes');
$cluster->direct_writes_ok('error 55000');

$remove_old_entries->();
$cluster->migrated_ok;
$cluster->gets_btree_ok;
$cluster->equals_fresh_ok;

done_testing();
