# Random queries and writes for the table of a GlobalIndex::Random::Schema.
#
# Each has one right outcome.  So an ORDER BY ends in the row key, and an UPDATE
# sets one column to one value: a B-tree checks uniqueness row by row, and might
# otherwise refuse what is fine at the end of the statement.
package GlobalIndex::Random::Statements;

use strict;
use warnings FATAL => 'all';

use GlobalIndex::Random::Schema qw(chance pick);

my @COLUMNS = qw(s id a b c live note);

sub new
{
	my ($class, $schema) = @_;
	return bless { schema => $schema, ids => 0, rows => [ [ 0, 0 ] ] }, $class;
}

sub _stored_value
{
	my ($self, $column) = @_;

	return pick(qw(true true true false NULL)) if $column eq 'live';
	return pick(q{'x'}, q{'x'}, q{'y'}, 'NULL') if $column eq 'note';
	return chance(0.08) ? 'NULL' : $self->{schema}->value($column);
}

# The literals of a row with a new row key, or with one that may be in use.
sub row
{
	my ($self, $old_key) = @_;
	my $key = $old_key ? pick(@{ $self->{rows} }) : [ int rand 12, ++$self->{ids} ];

	push @{ $self->{rows} }, $key;
	return (@$key, map { $self->_stored_value($_) } @COLUMNS[ 2 .. 6 ]);
}

sub _rows
{
	my ($self, $count, $share_of_old_keys) = @_;

	return join ', ',
	  map { '(' . join(', ', $self->row(chance($share_of_old_keys))) . ')' } 1 .. $count;
}

# A value to compare with.  with_parameters() looks for the angle quotes.
sub _operand
{
	my ($self, $key) = @_;
	my $type = $self->{schema}{types}{ $key->{column} };
	my $value = chance(0.02) ? 'NULL' : $self->{schema}->value($key->{column});

	return $type->{others} && chance(0.25)
	  ? "<<$value>>::" . pick(@{ $type->{others} })
	  : "<<$value>>" . ($type->{name} =~ /^(?:var)?char/ ? '' : "::$type->{name}");
}

sub _equality
{
	my ($self, $key) = @_;
	my $left = $key->{expression};

	return "$left IS NULL" if chance(0.07);
	return "$left IN (" . join(', ', map { $self->_operand($key) } 0 .. rand 4) . ')'
	  if chance(0.2);
	return "($left = " . $self->_operand($key) . " OR $left " . pick('IS NULL', '= ' . $self->_operand($key)) . ')'
	  if chance(0.1);
	return chance(0.1) ? $self->_operand($key) . " = $left" : "$left = " . $self->_operand($key);
}

sub _range
{
	my ($self, $key, $next) = @_;
	my $left = $key->{expression};
	my $operator = pick(qw(< <= > >=));

	return "$left LIKE <<'" . pick('a%', 'ab%', 'b\%%', 'A_', 'ab', '%1') . q{'>>}
	  if $self->{schema}{types}{ $key->{column} }{like} && chance(0.3);
	return "($left, $next->{expression}) $operator (" . $self->_operand($key) . ', ' . $self->_operand($next) . ')'
	  if $next && chance(0.3);
	return "$left BETWEEN " . $self->_operand($key) . ' AND ' . $self->_operand($key)
	  if chance(0.5);
	return "$left $operator " . $self->_operand($key);
}

# A condition on a prefix of an index's key, which is a range with some chance.
sub _condition
{
	my ($self, $index, $range_share) = @_;
	my @keys = @{ $index->{keys} };
	my $last = int rand @keys;
	my @parts = map { $self->_equality($_) } @keys[ 0 .. $last - 1 ];

	push @parts,
	  chance($range_share)
	  ? $self->_range(@keys[ $last, $last + 1 ])
	  : $self->_equality($keys[$last]);
	push @parts, $index->{predicate} =~ s/('x')/<<$1>>/r if $index->{predicate} && chance(0.9);
	push @parts, pick('id % 2 = 0', 's < 7', 's IN (1, 2, 3)', 'note IS NOT NULL', 'NOT live')
	  if chance(0.2);
	return join ' AND ', @parts;
}

sub _index
{
	my ($self) = @_;
	return pick($self->{schema}->indexes);
}

sub _ordered
{
	my ($self, $index, $select) = @_;
	my $backward = chance(0.4);

	return "$select ORDER BY "
	  . join(', ',
		(map { $self->{schema}->ordering($_, $backward) } @{ $index->{keys} }),
		map { $backward ? "$_ DESC" : $_ } qw(s id))
	  . pick('', ' LIMIT <<3>>', ' LIMIT 10', ' LIMIT 4 OFFSET <<2>>');
}

sub _join
{
	my ($self, $index) = @_;
	my $key = $index->{keys}[0];
	my $type = $self->{schema}{types}{ $key->{column} }{name};
	my $values = join ', ', map { '(' . $self->{schema}->value($key->{column}) . "::$type)" } 1 .. 3;
	my $on = join ' AND ', "$key->{expression} = v.key", $index->{predicate} // ();

	return pick(
		"SELECT v.key, r.* FROM (VALUES $values) v (key) " . pick('', 'LEFT ') . "JOIN r ON $on",
		"SELECT v.key FROM (VALUES $values) v (key) WHERE " . pick('', 'NOT ') . "EXISTS (SELECT FROM r WHERE $on)",
		"SELECT v.key, (SELECT max(id) FROM r WHERE $on) FROM (VALUES $values) v (key)");
}

sub query
{
	my ($self) = @_;
	my $index = $self->_index;
	my $covered = join ', ', 'id', @{ $index->{included} }, map { $_->{expression} } @{ $index->{keys} };
	my $from = 'FROM r WHERE ' . $self->_condition($index, 0.35);
	my $select = 'SELECT ' . pick('*', 'r', $covered, $covered) . " $from";

	return $self->_join($index) if chance(0.1);
	return "SELECT count(*), sum(id) $from" if chance(0.1);
	return $self->_ordered($index, "SELECT $covered FROM r") if chance(0.03);
	return $self->_ordered($index, $select) if chance(0.35);
	return "$select FOR " . pick('UPDATE', 'SHARE') if chance(0.15);
	return $select;
}

sub insert
{
	my ($self, $count) = @_;
	return 'INSERT INTO r VALUES ' . $self->_rows($count, 0.1) . ' ON CONFLICT DO NOTHING';
}

sub _insert_with_target
{
	my ($self) = @_;
	my $index = pick(grep { $_->{unique} } $self->{schema}->indexes) // return $self->insert(3);

	return 'INSERT INTO r VALUES ' . $self->_rows(1 + rand 4, 0) . ' ON CONFLICT ('
	  . join(', ', map { $_->{expression} } @{ $index->{keys} }) . ')'
	  . ($index->{predicate} ? " WHERE $index->{predicate}" : '') . ' DO NOTHING';
}

sub _copy
{
	my ($self) = @_;
	my $field = sub { $_[0] eq 'NULL' ? '' : $_[0] };

	return join "\n", q{COPY r FROM STDIN (FORMAT csv, QUOTE '''')},
	  map { join ',', map { $field->($_) } $self->row(0) } 0 .. rand 4;
}

sub _which_rows
{
	my ($self) = @_;

	return sprintf 's = %d AND id = %d', @{ pick(@{ $self->{rows} }) } if chance(0.25);
	return $self->_condition($self->_index, 0.1);
}

sub _update
{
	my ($self) = @_;
	my $column = pick(qw(a a b b c c live note));

	# postgres_fdw loses the sign of a zero in the statements that it pushes down.
	my $value = $self->_stored_value($column) =~ s/^'-0'$/'0'/r;

	return "UPDATE r SET $column = <<$value>> WHERE " . $self->_which_rows;
}

sub change
{
	my ($self) = @_;

	return $self->_copy if chance(0.05);

	my $sql = pick(
		(sub { 'INSERT INTO r VALUES ' . $self->_rows(1 + rand 3, 0.02) }) x 3,
		(sub { $self->insert(1 + rand 6) }) x 2,
		sub { $self->_insert_with_target },
		(sub { $self->_update }) x 5,
		(sub { 'DELETE FROM r WHERE ' . $self->_which_rows }) x 2)->();

	return "WITH changed AS ($sql RETURNING id) SELECT * FROM changed" if chance(0.1);
	return chance(0.4) ? "$sql RETURNING *" : $sql;
}

# Moves rows with this shard key to another, by UPDATE if that is possible.
sub move
{
	my ($self, $from, $is_local) = @_;
	my $to = ($from + 1 + int rand 11) % 12;
	my $rows = "s = $from AND " . $self->_condition($self->_index, 0.5);

	return "UPDATE r SET s = $to WHERE $rows" if $is_local;
	return "WITH gone AS (DELETE FROM r WHERE $rows RETURNING *) "
	  . "INSERT INTO r SELECT $to, id, a, b, c, live, note FROM gone";
}

sub with_literals
{
	my ($self, $sql) = @_;
	return $sql =~ s/<<(.*?)>>/$1/gr;
}

# The statement with $1 and so on, and the values for them.
sub with_parameters
{
	my ($self, $sql) = @_;
	my @values;

	$sql =~ s/<<(.*?)>>/'$' . push @values, $1/ge;
	return ($sql, @values);
}

1;
