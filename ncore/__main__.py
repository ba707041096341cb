from ncore.cli import main

main()
