-- This nearly halves the size on disk. With larger blocks, reading one trace would unpack tens of megabytes.
ALTER TABLE spans MODIFY SETTING min_compress_block_size = 262144, default_compression_codec = 'ZSTD(3)';

ALTER TABLE calls MODIFY SETTING min_compress_block_size = 262144, default_compression_codec = 'ZSTD(3)';

ALTER TABLE charges MODIFY SETTING min_compress_block_size = 262144, default_compression_codec = 'ZSTD(3)';

ALTER TABLE turns MODIFY SETTING min_compress_block_size = 262144, default_compression_codec = 'ZSTD(3)';
